#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "native/core/text.h"

namespace collective {

// What an error does to its group. It also selects the exception class and the status code.
enum class ErrorKind {
  // After these five the communicator can still be used.
  kInvalid,    // Some rank passed arguments that make no sense.
  kMismatch,   // The ranks made different calls.
  kOutOfTurn,  // The ranks offered calls from different lanes; see CallQueue.
  kCancelled,  // The caller gave up before every rank had arrived.
  kTooEarly,   // The call was in a hurry, and some rank had not arrived.
  // These end the group.
  kPeerFailed,
  kTimeout,
  kAborted,
  kSystem,
};

// Why an error came about, for programs to act on. docs/native.md lists the meanings.
enum class Cause : uint8_t {
  kInvalid,
  kMismatch,
  kCancelled,
  kLeft,
  kSilent,
  kTimeout,
  kAborted,
  kClosed,
  kSystem,
};

// The word that Python sees: "invalid", "left" and so on.
const char* NameOf(Cause cause);

// The cause that errors of `kind` have unless they are given another.
Cause UsualCause(ErrorKind kind);

// A failed call or start-up. The message is valid UTF-8, and is only for people: code reads the
// fields. To pass an error on with more to say, use Reworded, which keeps them.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string_view message)
      : Error(kind, UsualCause(kind), std::nullopt, message) {}
  Error(ErrorKind kind, Cause cause, std::optional<int> worker, std::string_view message)
      : kind_(kind), cause_(cause), worker_(worker), message_(ValidUtf8(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }
  ErrorKind kind() const { return kind_; }
  Cause cause() const { return cause_; }
  // The job's rank of the worker at fault, in any group. Nothing if no single one is known to be.
  std::optional<int> worker() const { return worker_; }
  bool ends_group() const { return kind_ >= ErrorKind::kPeerFailed; }

  // The same error with another message.
  template <typename... Parts>
  [[nodiscard]] Error Reworded(const Parts&... parts) const {
    return Error(kind_, cause_, worker_, Concat(parts...));
  }

 private:
  ErrorKind kind_;
  Cause cause_;
  std::optional<int> worker_;
  std::string message_;
};

// An error for which `worker` is at fault.
template <typename... Parts>
[[nodiscard]] Error Blame(std::optional<int> worker, ErrorKind kind, const Parts&... parts) {
  return Error(kind, UsualCause(kind), worker, Concat(parts...));
}

// Throws an error that blames no worker.
template <typename... Parts>
[[noreturn]] void Fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, Concat(parts...));
}

}  // namespace collective
