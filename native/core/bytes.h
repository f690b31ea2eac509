#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "native/core/error.h"

namespace collective {

inline void CopyBytes(void* to, const void* from, size_t bytes) {
  if (bytes && to != from) std::memcpy(to, from, bytes);
}

inline const char* At(const void* base, size_t offset) {
  return static_cast<const char*>(base) + offset;
}
inline char* At(void* base, size_t offset) { return static_cast<char*>(base) + offset; }

// Builds a message from plain values, strings, errors and vectors of them.
class Writer {
 public:
  template <typename T>
  Writer& Put(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_array_v<T> && !std::is_pointer_v<T>);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }

  Writer& Put(const std::string& text) {
    Put<uint64_t>(text.size());
    bytes_ += text;
    return *this;
  }

  Writer& Put(const Error& error) {
    Put(error.kind()).Put(error.cause()).Put(error.worker().value_or(-1));
    return Put(std::string(error.what()));
  }

  template <typename T>
  Writer& Put(const std::vector<T>& items) {
    Put<uint64_t>(items.size());
    for (const T& item : items) Put(item);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reads what a Writer wrote. It never trusts a length.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <typename T>
  T Get() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(Take(Get<uint64_t>()));
    } else {
      T value;
      std::memcpy(&value, Take(sizeof value).data(), sizeof value);
      return value;
    }
  }

  template <typename T>
  std::vector<T> GetVector() {
    std::vector<T> items;
    for (uint64_t left = Get<uint64_t>(); left > 0; --left) items.push_back(Get<T>());
    return items;
  }

  // Reads an error that ends a group, and cuts its message to `max_bytes`.
  Error GetError(size_t max_bytes = std::string::npos) {
    const ErrorKind kind = std::clamp(Get<ErrorKind>(), ErrorKind::kPeerFailed, ErrorKind::kSystem);
    const Cause cause = std::min(Get<Cause>(), Cause::kSystem);
    const std::optional<int> worker = GetWorker();
    return Error(kind, cause, worker, ValidUtf8(Get<std::string>(), max_bytes));
  }

  // Reads a worker's rank, for which a negative number means none.
  std::optional<int> GetWorker() {
    const int worker = Get<int>();
    return worker < 0 ? std::nullopt : std::optional(worker);
  }

  bool AtEnd() const { return rest_.empty(); }

  // Reads `count` bytes without copying them.
  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) Fail(ErrorKind::kSystem, "a peer sent a malformed message");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

 private:
  std::string_view rest_;
};

}  // namespace collective
