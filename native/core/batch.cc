#include "native/core/batch.h"

#include <map>

namespace collective {
namespace {

// Never destroyed: threads may outlive main().
std::mutex& batches_mutex = *new std::mutex;
auto& open_batches = *new std::map<std::pair<int64_t, std::string>, std::shared_ptr<Batch>>;

}  // namespace

std::shared_ptr<Batch> Batch::Open(int64_t queue_key, const std::string& lane) {
  const std::shared_ptr<Batch> batch(new Batch({queue_key, lane}));
  const std::lock_guard lock(batches_mutex);
  return open_batches[batch->key_] = batch;
}

std::shared_ptr<Batch> Batch::Find(int64_t queue_key, const std::string& lane) {
  const std::lock_guard lock(batches_mutex);
  const auto found = open_batches.find({queue_key, lane});
  return found == open_batches.end() ? nullptr : found->second;
}

void Batch::Forget() {
  const std::lock_guard lock(batches_mutex);
  const auto found = open_batches.find(key_);
  if (found != open_batches.end() && found->second.get() == this) open_batches.erase(found);
}

void Batch::Start(CallQueue& queue, CallQueue::Task task, std::shared_ptr<void> result) {
  {
    const std::lock_guard lock(mutex_);
    ++unfinished_;
    results_.push_back(std::move(result));
  }
  // `done` keeps the batch alive for the other two.
  task.done = [self = shared_from_this(), done = std::move(task.done)](const Error* error) {
    if (done) done(error);
    self->EndOne(error);
  };
  task.options.cancelled = [this] { return IsCancelled(); };
  task.run = [this, run = std::move(task.run)](Communicator& comm, const CallOptions& options) {
    if (const std::lock_guard lock(mutex_); failure_) throw *failure_;
    run(comm, options);
  };
  queue.Submit(std::move(task));
}

// After a failure that every rank got, each skips the remaining calls. That is no giving up, which
// would end the group.
bool Batch::IsCancelled() {
  if (!cancelled_) return false;
  const std::lock_guard lock(mutex_);
  return !failure_ || failure_->kind() == ErrorKind::kCancelled;
}

void Batch::EndOne(const Error* error) {
  std::unique_lock lock(mutex_);
  if (error && !failure_) failure_ = *error;
  if (--unfinished_ > 0 || !callback_) return;
  auto callback = std::exchange(callback_, nullptr);
  lock.unlock();
  WhenDone(std::move(callback));
}

void Batch::WhenDone(std::function<void(const Error*)> callback) {
  std::unique_lock lock(mutex_);
  if (unfinished_ > 0) return void(callback_ = std::move(callback));
  const std::optional<Error> failure = failure_;
  lock.unlock();
  if (failure) Forget();
  callback(failure ? &*failure : nullptr);
}

std::shared_ptr<void> Batch::TakeResult(size_t index) {
  const std::lock_guard lock(mutex_);
  if (index + 1 == results_.size()) Forget();
  return index < results_.size() ? std::move(results_[index]) : nullptr;
}

void Batch::Cancel() {
  cancelled_ = true;
  Forget();
}

}  // namespace collective
