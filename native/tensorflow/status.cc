#include "native/tensorflow/status.h"

#include "absl/strings/cord.h"
#include "native/core/call_queue.h"
#include "native/core/failure_report.h"

namespace collective {
namespace {

absl::StatusCode CodeOf(const Error& error) {
  if (error.cause() == Cause::kClosed) return absl::StatusCode::kFailedPrecondition;
  switch (error.kind()) {
    case ErrorKind::kInvalid:
    case ErrorKind::kMismatch:
    case ErrorKind::kOutOfTurn:
      return absl::StatusCode::kInvalidArgument;
    case ErrorKind::kCancelled:
      return absl::StatusCode::kCancelled;
    case ErrorKind::kTimeout:
      return absl::StatusCode::kDeadlineExceeded;
    case ErrorKind::kAborted:
      return absl::StatusCode::kAborted;
    case ErrorKind::kPeerFailed:
      return absl::StatusCode::kUnavailable;
    default:
      return absl::StatusCode::kInternal;
  }
}

// TensorFlow joins the errors of a step's devices, and cuts the result at 8 KiB, be that within a
// character. So a message that is not ASCII keeps to its replica's share. The payload has all of
// it.
std::string FitForTensorFlow(int64_t queue_key, std::string_view message) {
  constexpr int kJoinedBytes = 8 << 10, kAddedToEach = 400, kLeastBytes = 100;
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  if (std::all_of(message.begin(), message.end(), is_ascii)) return std::string(message);
  const auto queue = CallQueue::Find(queue_key);
  const int replicas = queue ? queue->communicator().group().CountOwnReplicas() : 1;
  return ValidUtf8(message, std::max(kJoinedBytes / (replicas + 1) - kAddedToEach, kLeastBytes));
}

}  // namespace

absl::Status ToStatus(int64_t queue_key, const Error& error) {
  absl::Status status(CodeOf(error), FitForTensorFlow(queue_key, error.what()));
  // TensorFlow does not export the constructor that takes over a string.
  const std::string report = FailureReport(queue_key, error);
  status.SetPayload(kFailurePayload, absl::Cord(std::string_view(report)));
  return status;
}

}  // namespace collective
