#include "native/core/call_queue.h"

#include <pthread.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "native/core/bytes.h"
#include "native/core/digest.h"

namespace collective {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<int64_t, std::shared_ptr<CallQueue>> queues;
  int64_t last_key = 0;
};

Registry& GetRegistry() {
  static auto* registry = new Registry;  // Never destroyed: threads may outlive main().
  return *registry;
}

bool IsCancelled(const CallQueue::Task& task) {
  return task.options.cancelled && task.options.cancelled();
}

// Deferred tasks are finished after this long with nothing to do, as their step may have failed.
constexpr std::chrono::seconds kLongestDeferral{2};
// A call that ends sooner is spared the question of whose lane it is in.
constexpr double kLongWaitSeconds = 0.5;

}  // namespace

CallQueue::CallQueue(std::shared_ptr<Communicator> communicator, double patience_seconds,
                     Interrupted interrupted, IsMainLane is_main_lane)
    : communicator_(std::move(communicator)),
      patience_seconds_(patience_seconds),
      interrupted_(std::move(interrupted)),
      is_main_lane_(std::move(is_main_lane)) {}

std::shared_ptr<CallQueue> CallQueue::Start(std::shared_ptr<Communicator> communicator,
                                            double patience_seconds, Interrupted interrupted,
                                            int64_t key, IsMainLane is_main_lane) {
  std::shared_ptr<CallQueue> queue(new CallQueue(std::move(communicator), patience_seconds,
                                                 std::move(interrupted), std::move(is_main_lane)));
  queue->thread_ = std::thread([queue] { queue->Serve(); });
  pthread_setname_np(queue->thread_.native_handle(), "collective");
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  queue->key_ = key ? key : ++registry.last_key;
  return registry.queues[queue->key_] = queue;
}

std::shared_ptr<CallQueue> CallQueue::Find(int64_t key) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.queues.find(key);
  return found == registry.queues.end() ? nullptr : found->second;
}

Error CallQueue::Closed() {
  return Error(ErrorKind::kAborted, Cause::kClosed, std::nullopt,
               "The group of this collective is closed: its strategy was closed or dropped, "
               "Horovod has been shut down, or its process set removed.");
}

void CallQueue::Submit(Task task) {
  if (!communicator_->InOwnProcess()) {
    const Error error = communicator_->ForkedError();
    return task.done(&error);
  }
  std::unique_lock lock(mutex_);
  if (closed_) {
    lock.unlock();
    const Error error = Closed();
    return task.done(&error);
  }
  if (task.may_hurry && !in_turn_ && waiting_.empty() && plan_.empty() &&
      communicator_->CanHurry()) {
    in_turn_ = true;
    lock.unlock();
    if (!Attempt(task, true)) EndTurn(&task);
    return;
  }
  waiting_.push_back(std::move(task));
  lock.unlock();
  changed_.notify_one();
}

void CallQueue::Close() {
  if (!communicator_->InOwnProcess()) return;  // A forked child has no thread to end.
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(closed_, true)) return;
  }
  communicator_->Close();
  changed_.notify_one();
  // A task's callback may drop the last reference to the queue's owner.
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.queues.erase(key_);
}

void CallQueue::Serve() {
  while (std::optional<Task> task = AwaitNext()) {
    if (Attempt(*task, false)) continue;
    const bool has_plan = !plan_.empty();
    EndTurn(&*task);
    std::unique_lock lock(mutex_);
    if (!has_plan) changed_.wait_for(lock, std::chrono::milliseconds(1));
  }
}

std::optional<CallQueue::Task> CallQueue::AwaitNext() {
  std::unique_lock lock(mutex_);
  const auto can_go_on = [&] { return !in_turn_ && (closed_ || !waiting_.empty()); };
  if (!started_.empty() && (!changed_.wait_for(lock, kLongestDeferral, can_go_on) || closed_)) {
    lock.unlock();
    FinishStarted(started_.back().options, nullptr);
    lock.lock();
  }
  changed_.wait(lock, can_go_on);
  if (waiting_.empty()) return std::nullopt;
  in_turn_ = true;
  auto next = waiting_.begin();
  if (!plan_.empty()) {
    const auto planned = std::find_if(waiting_.begin(), waiting_.end(),
                                      [&](const Task& task) { return task.lane == plan_.front(); });
    if (planned != waiting_.end()) next = planned;
    plan_.pop_front();
  }
  Task task = std::move(*next);
  waiting_.erase(next);
  return task;
}

// Finishes the task and ends the turn, or returns false if the task has to be tried again.
bool CallQueue::Attempt(Task& task, bool hurried) {
  CallOptions options = task.options;
  options.hurried = hurried;
  options.lane = Digest().Add(task.lane).value();
  options.timeout_seconds = TimeoutOf(task);
  options.cancelled = [&] {
    DropCancelled();
    if (task.may_linger) AbortIfOverdue();
    if (is_main_lane_) communicator_->AbortIfForsaken([&] { return HoldsUpMainThread(task); });
    return IsCancelled(task) || (interrupted_ && interrupted_(task.submitted));
  };
  const uint64_t calls_before = communicator_->instance_key();
  std::optional<Error> failure;
  try {
    if (const std::optional<Error> earlier = FailureOfStep(task)) throw *earlier;
    if (task.first_offered ? options.cancelled() : IsCancelled(task))
      throw communicator_->group().Cancelled();
    if (!task.first_offered) task.first_offered = Clock::now();
    // While other lanes keep moving, nothing else would end the wait of one that is stuck.
    if (!stalled_since_ && SecondsSince(*task.first_offered) > TimeoutOf(task)) {
      communicator_->Abort(Concat("it waited ", TimeoutOf(task), " s for its peers in ", task.lane),
                           ErrorKind::kTimeout);
    }
    try {
      task.run(*communicator_, options);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kTooEarly) return false;
      if (error.kind() != ErrorKind::kOutOfTurn) throw;
      if (!started_.empty()) FinishStarted(task.options, nullptr);  // Negotiating would, unseen.
      Negotiate(task);
      return false;
    }
  } catch (const Error& error) {
    failure = error;
    const bool all_have_met = communicator_->instance_key() != calls_before;
    if (all_have_met && !error.ends_group())
      RecordFailedStep(communicator_->group(), task.step, error);
  } catch (const std::exception& error) {
    failure = Blame(communicator_->group().own_worker(), ErrorKind::kSystem, error.what());
  }
  stalled_since_.reset();
  const Error* error = failure ? &*failure : nullptr;
  AbortIfGivenUp(task, error);
  if (!error && communicator_->IsAtWork()) {
    started_.push_back(std::move(task));
    EndTurn(nullptr);
    return true;
  }
  if (!started_.empty()) FinishStarted(task.options, error);
  EndTurn(nullptr);  // First, so that the call which `done` sets off finds the queue free.
  task.done(error);
  return true;
}

// `last_error` is that of the call that came after them, if any.
void CallQueue::FinishStarted(const CallOptions& options, const Error* last_error) {
  std::optional<Error> failure;
  // An abort in that call may have cut their kernels short.
  if (last_error && last_error->ends_group()) failure = *last_error;
  try {
    communicator_->Finish(options);
  } catch (const Error& error) {
    if (!failure) failure = error;
  }
  for (Task& task : std::exchange(started_, {})) task.done(failure ? &*failure : nullptr);
}

void CallQueue::EndTurn(Task* unfinished) {
  std::unique_lock lock(mutex_);
  in_turn_ = false;
  if (unfinished) waiting_.push_front(std::move(*unfinished));
  if (waiting_.empty() && !closed_) return;
  lock.unlock();
  changed_.notify_one();
}

// A caller that gives up skips the rest of its calls. Replicas in one process give up together, but
// other workers may have got further or less far, and their next calls would match the wrong ones.
void CallQueue::AbortIfGivenUp(const Task& task, const Error* error) {
  const bool gave_up = error ? error->kind() == ErrorKind::kCancelled : IsCancelled(task);
  if (gave_up && !communicator_->group().in_one_process()) {
    communicator_->Abort("its step failed or was cancelled during a collective");
  }
}

std::optional<Error> CallQueue::FailureOfStep(const Task& task) const {
  return FindFailedStep(communicator_->group(), task.step);
}

double CallQueue::TimeoutOf(const Task& task) const {
  if (task.may_linger) return kYearsInSeconds;
  const double own = task.options.timeout_seconds;
  return own > 0 ? own : communicator_->timeout_seconds();
}

void CallQueue::Negotiate(const Task& task) {
  DropCancelled();
  std::vector<std::string> lanes{task.lane};
  {
    std::unordered_set<std::string_view> seen{task.lane};
    const std::lock_guard lock(mutex_);
    for (const Task& other : waiting_) {
      if (seen.insert(other.lane).second) lanes.push_back(other.lane);
    }
  }
  if (!stalled_since_) stalled_since_ = Clock::now();
  const double timeout = TimeoutOf(task);
  const bool impatient = SecondsSince(*stalled_since_) > std::min(patience_seconds_, timeout);

  // Every rank was out of turn in the same call, so all are on their way here: not cancellable.
  CallOptions exchange;
  exchange.timeout_seconds = timeout;
  const auto replies =
      communicator_->Exchange(Writer().Put(impatient).Put(lanes).bytes(), exchange);

  std::vector<std::vector<std::string>> offers;
  std::unordered_map<std::string, int> votes;
  bool all_impatient = true;
  int voters = 0;
  for (const std::string& reply : replies) {
    offers.emplace_back();
    if (reply.empty()) continue;  // It has joined, and follows any lane.
    ++voters;
    Reader reader(reply);
    all_impatient &= reader.Get<bool>();
    offers.back() = reader.GetVector<std::string>();
    for (const std::string& lane : offers.back()) ++votes[lane];
  }
  plan_.clear();
  size_t first = 0;
  while (offers[first].empty()) ++first;
  for (const std::string& lane : offers[first]) {
    if (votes[lane] == voters) plan_.push_back(lane);
  }
  if (!plan_.empty() || !all_impatient) return;

  const auto& members = communicator_->group().members;
  size_t other = first;
  while (other + 1 < offers.size() && (offers[other].empty() || offers[other] == offers[first]))
    ++other;
  throw Blame(
      members[other].worker, ErrorKind::kMismatch,
      "The replicas wait in different collectives: ", members[first].name, " in ",
      Enumerate(offers[first]), "; ", members[other].name, " in ", Enumerate(offers[other]),
      ".\nCalls match between threads of the same name, and in a v1 graph between ops that were "
      "built in the same order. Every worker must make, or fetch, the same ones.");
}

// Ends the group if a task has waited for its whole timeout behind the one that is running.
void CallQueue::AbortIfOverdue() {
  std::unique_lock lock(mutex_);
  const auto overdue = std::find_if(waiting_.begin(), waiting_.end(), [&](const Task& task) {
    return SecondsSince(task.submitted) > TimeoutOf(task);
  });
  if (overdue == waiting_.end()) return;
  const std::string reason =
      Concat("it waited ", TimeoutOf(*overdue), " s for its peers in ", overdue->lane);
  lock.unlock();
  communicator_->Abort(reason, ErrorKind::kTimeout);
}

bool CallQueue::HoldsUpMainThread(const Task& running) {
  std::unordered_set<std::string> lanes;
  const auto note = [&](const Task& task) {
    if (!task.may_linger && SecondsSince(task.submitted) > kLongWaitSeconds)
      lanes.insert(task.lane);
  };
  note(running);
  {
    const std::lock_guard lock(mutex_);
    for (const Task& task : waiting_) note(task);
  }
  return std::any_of(lanes.begin(), lanes.end(),
                     [&](const std::string& lane) { return is_main_lane_(key_, lane); });
}

void CallQueue::DropCancelled() {
  Tasks dropped;
  {
    const std::lock_guard lock(mutex_);
    for (auto task = waiting_.begin(); task != waiting_.end();) {
      const auto candidate = task++;
      if (IsCancelled(*candidate)) dropped.splice(dropped.end(), waiting_, candidate);
    }
  }
  for (Task& task : dropped) {
    const Error error = FailureOfStep(task).value_or(communicator_->group().Cancelled());
    AbortIfGivenUp(task, &error);
    task.done(&error);
  }
}

}  // namespace collective
