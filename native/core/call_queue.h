#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "native/communicator.h"
#include "native/core/failed_steps.h"

namespace collective {

// Runs one replica's collectives on a thread of its own, so that callers never sleep on a peer.
// Handing a call over costs more than most calls do, so the caller first tries it in a hurry.
//
// A lane is a sequence of calls that every rank submits in the same order, such as those of one
// Python thread. Different lanes may interleave differently on each rank. Each rank offers its
// oldest call, which costs nothing extra when the lanes agree. When they do not, the ranks list
// the lanes they have waiting and run those that all of them have.
//
// A deferred task is done when its work on the GPU is. The queue learns that from the next task
// that is not deferred, so a run of them costs one wait.
//
// An error that all ranks get comes at the same place in their calls. So each fails the rest of
// that step with no handshake, whichever of its calls it has submitted, and the group goes on.
class CallQueue {
 public:
  struct Task {
    std::string lane;  // Shown in errors.
    CallOptions options;
    // Makes one call with the options given. It is repeated if that call comes out of turn.
    std::function<void(Communicator&, const CallOptions&)> run;
    std::function<void(const Error*)> done;  // Called once; null means success.
    bool may_hurry = true;                   // Whether `run` can start again after kTooEarly.
    // Its caller may have gone on. So it has no deadline but those of the tasks that it holds up.
    bool may_linger = false;
    int64_t step = kNoStep;  // The run of a graph that it is part of.
    std::optional<Clock::time_point> first_offered = std::nullopt;
    Clock::time_point submitted = Clock::now();
  };

  // Polled while a call waits: whether one that was submitted at that time must be cancelled.
  using Interrupted = std::function<bool(Clock::time_point)>;
  // Whether a lane, of the queue with that key, is the main thread's. It may be slow.
  using IsMainLane = std::function<bool(int64_t, const std::string&)>;
  static constexpr double kPatienceSeconds = 20;
  static constexpr double kYearsInSeconds = 1e8;

  // Starts a queue and its thread. Ranks that have shared no lane for `patience_seconds` are
  // reported as a mismatch. Given the `key` of a queue that has closed, it takes that one's place
  // in existing graphs.
  static std::shared_ptr<CallQueue> Start(std::shared_ptr<Communicator> communicator,
                                          double patience_seconds = kPatienceSeconds,
                                          Interrupted interrupted = nullptr, int64_t key = 0,
                                          IsMainLane is_main_lane = nullptr);

  // The queue whose key() this is, or null once it has closed. Graphs hold keys, not pointers.
  static std::shared_ptr<CallQueue> Find(int64_t key);

  // The error for a call on a queue that has closed.
  static Error Closed();

  int64_t key() const { return key_; }
  Communicator& communicator() const { return *communicator_; }

  // Queues the task, or runs and finishes it at once if its peers are there.
  void Submit(Task task);

  // Closes the communicator, fails what is waiting, and ends the thread.
  void Close();

 private:
  using Tasks = std::list<Task>;

  CallQueue(std::shared_ptr<Communicator> communicator, double patience_seconds,
            Interrupted interrupted, IsMainLane is_main_lane);
  void Serve();
  std::optional<Task> AwaitNext();
  bool Attempt(Task& task, bool hurried);
  void FinishStarted(const CallOptions& options, const Error* last_error);
  void EndTurn(Task* unfinished);
  void Negotiate(const Task& task);
  void DropCancelled();
  void AbortIfOverdue();
  bool HoldsUpMainThread(const Task& running);
  void AbortIfGivenUp(const Task& task, const Error* error);
  std::optional<Error> FailureOfStep(const Task& task) const;
  double TimeoutOf(const Task& task) const;

  const std::shared_ptr<Communicator> communicator_;
  const double patience_seconds_;
  const Interrupted interrupted_;
  const IsMainLane is_main_lane_;
  int64_t key_ = 0;
  std::thread thread_;
  // Only the thread that has set `in_turn_` uses these.
  std::deque<std::string> plan_;  // Lanes that every rank is known to have waiting.
  std::optional<Clock::time_point> stalled_since_;
  // Deferred tasks whose work may be unfinished. Only GPUs have any, and their calls are never
  // hurried, so only the queue's thread writes it.
  Tasks started_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Tasks waiting_;
  bool in_turn_ = false;  // Some thread is making a call.
  bool closed_ = false;
};

}  // namespace collective
