#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "native/core/call_queue.h"

namespace collective {

// A run of calls in one lane that are started one by one, and then awaited together: the packs of
// a step's gradients. A lane has one batch at a time, by which later ops find it.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  // Begins a lane's batch, in place of any that a failed step left behind.
  static std::shared_ptr<Batch> Open(int64_t queue_key, const std::string& lane);
  // Returns a lane's batch, or null if it has none, as after Cancel.
  static std::shared_ptr<Batch> Find(int64_t queue_key, const std::string& lane);

  // The error for an op that awaits a call which no batch has.
  static Error NotStarted() {
    return Error(ErrorKind::kSystem, "A collective was awaited that had not been started.");
  }

  // Submits a task, whose `done` is optional. Its `run` is kept until its work has ended, and so
  // may own the inputs; `result` is kept until it is taken.
  //
  // Once a call has failed, the later ones fail without a handshake with the other ranks. Those may
  // have started more or fewer.
  void Start(CallQueue& queue, CallQueue::Task task, std::shared_ptr<void> result);

  // Calls back once all that were started have ended, with the first error. It may do so at once.
  void WhenDone(std::function<void(const Error*)> callback);

  // Returns a call's `result`, or null if there is no such call. Taking the last ends the batch.
  std::shared_ptr<void> TakeResult(size_t index);

  // Cancels the calls and ends the batch, for a step that will not come back for the results.
  void Cancel();

 private:
  using Key = std::pair<int64_t, std::string>;

  explicit Batch(Key key) : key_(std::move(key)) {}
  void EndOne(const Error* error);
  bool IsCancelled();
  void Forget();

  const Key key_;
  std::atomic<bool> cancelled_{false};
  std::mutex mutex_;
  int unfinished_ = 0;
  std::optional<Error> failure_;
  std::vector<std::shared_ptr<void>> results_;
  std::function<void(const Error*)> callback_;
};

}  // namespace collective
