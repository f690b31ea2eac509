#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>

namespace collective {

// What an errno value means. For a process that is out of descriptors, it also gives the remedy.
std::string ErrnoText(int code = errno);

// Whether an errno value says that the process, or the whole system, is out of descriptors.
inline bool IsOutOfDescriptors(int code = errno) { return code == EMFILE || code == ENFILE; }

// Whether this process may open `count` more. It tells why a library failed that does not say.
bool HasFreeDescriptors(int count);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

}  // namespace collective
