#include "native/nccl/handle.h"

#include "native/core/error.h"
#include "native/nccl/memory.h"

namespace collective::nccl {
namespace {

// A thread that stays in NCCL for this long is blocked in CUDA, and only the abort can free it.
constexpr std::chrono::seconds kLongestCall{10};

}  // namespace

std::unique_lock<std::timed_mutex> Handle::Enter() {
  std::unique_lock lock(mutex_);
  if (aborted_) Fail(ErrorKind::kAborted, "NCCL has been aborted");
  return lock;
}

void Handle::Open(int size, const UniqueId& id, int rank, Config config) {
  const auto lock = Enter();
  Comm comm = nullptr;
  const int result = nccl_.ncclCommInitRankConfig(&comm, size, id, rank, &config);
  comm_ = comm;
  Check(result);
}

void Handle::Group(const std::function<void(Comm)>& issue) {
  const auto lock = Enter();
  Check(nccl_.ncclGroupStart());
  try {
    issue(comm_);
  } catch (const Error&) {
    nccl_.ncclGroupEnd();  // The thread must not stay inside the group.
    throw;
  }
  Check(nccl_.ncclGroupEnd());
}

bool Handle::IsSettled() {
  const auto lock = Enter();
  int state = kSuccess;
  Check(nccl_.ncclCommGetAsyncError(comm_, &state));
  Check(state);
  return state == kSuccess;
}

void Handle::Check(int result) const {
  if (result == kSuccess || result == kInProgress) return;
  const std::string detail = nccl_.ncclGetLastError(comm_);
  Fail(ErrorKind::kSystem, "got an error from NCCL: ", nccl_.ncclGetErrorString(result), ". ",
       detail, AdviceIfOutOfMemory(detail));
}

void Handle::Abort() {
  aborted_ = true;
  // The system clock, because ThreadSanitizer does not see a lock that is timed by another.
  const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + kLongestCall);
  if (const Comm comm = comm_.exchange(nullptr)) nccl_.ncclCommAbort(comm);
}

}  // namespace collective::nccl
