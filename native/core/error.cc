#include "native/core/error.h"

namespace collective {

const char* NameOf(Cause cause) {
  constexpr const char* kNames[] = {"invalid", "mismatch", "cancelled", "left",  "silent",
                                    "timeout", "aborted",  "closed",    "system"};
  return kNames[static_cast<int>(cause)];
}

Cause UsualCause(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return Cause::kInvalid;
    case ErrorKind::kMismatch:
    case ErrorKind::kOutOfTurn:
      return Cause::kMismatch;
    case ErrorKind::kCancelled:
    case ErrorKind::kTooEarly:
      return Cause::kCancelled;
    case ErrorKind::kPeerFailed:
      return Cause::kLeft;
    case ErrorKind::kTimeout:
      return Cause::kTimeout;
    case ErrorKind::kAborted:
      return Cause::kAborted;
    case ErrorKind::kSystem:
      break;
  }
  return Cause::kSystem;
}

}  // namespace collective
