#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "native/nccl/library.h"

namespace collective::nccl {

// A non-blocking NCCL communicator. NCCL allows one thread in it at a time, and none after its
// abort, so the thread in a call and the watchdog take turns through this class.
class Handle {
 public:
  // Starts set-up on the thread's current GPU. It goes on in the background until IsSettled.
  void Open(int size, const UniqueId& id, int rank, Config config);

  // Makes the NCCL calls of `issue` as one group.
  void Group(const std::function<void(Comm)>& issue);

  // Whether set-up has ended and the last group is on its stream. Throws NCCL's error, if any.
  bool IsSettled();

  // Throws if `result` is an error. Only for use within Group.
  void Check(int result) const;

  // Ends the kernels and frees the buffers. Unlike a finalize, it needs no other host.
  void Abort();

 private:
  std::unique_lock<std::timed_mutex> Enter();

  const NcclLibrary& nccl_ = Nccl();
  std::timed_mutex mutex_;
  std::atomic<Comm> comm_{nullptr};
  std::atomic<bool> aborted_{false};
};

}  // namespace collective::nccl
