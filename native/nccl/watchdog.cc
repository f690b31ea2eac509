#include "native/nccl/watchdog.h"

#include <pthread.h>

#include <condition_variable>
#include <shared_mutex>

#include "native/core/process.h"

namespace collective::nccl {
namespace {

// A peer may have done its part of the current call before it ended the group.
constexpr double kFailureGraceSeconds = 0.3;
constexpr std::chrono::seconds kAbortPatience{5};

// Held by each abort, and for good once the process exits: CUDA is unloaded after that.
std::shared_timed_mutex& CudaStaysLoaded() {
  static auto* const mutex = [] {
    std::atexit([] {
      const auto limit = std::chrono::system_clock::now() + kAbortPatience;
      static_cast<void>(CudaStaysLoaded().try_lock_until(limit));
    });
    return new std::shared_timed_mutex;
  }();
  return *mutex;
}

}  // namespace

struct Watchdog::State {
  // Returns once there is a verdict.
  void Watch(const std::string& own_name, Channel& channel) {
    std::optional<Wait> grace;
    for (std::unique_lock lock(mutex); !verdict; changed.wait_for(lock, kPollInterval)) {
      if (deadline && deadline->expired()) {
        channel.Abort(
            Error(ErrorKind::kTimeout, Concat(own_name, " waited ", deadline->seconds(),
                                              " s for NCCL, though every rank had made the call")));
      }
      const std::optional<Error> failure = channel.Failure();
      if (!failure) continue;
      if (!grace) grace.emplace(kFailureGraceSeconds);
      if (grace->expired()) return void(verdict = failure);
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<Wait> deadline;
  std::optional<Error> verdict;
  bool has_aborted = false;
};

Watchdog::Watchdog(std::string own_name, std::shared_ptr<Channel> channel,
                   std::function<void()> abort_nccl)
    : state_(std::make_shared<State>()) {
  CudaStaysLoaded();
  thread_ = std::thread([=, state = state_]() mutable {
    state->Watch(own_name, *channel);
    channel.reset();  // An abort that hangs must not keep this worker in its job.
    if (const std::shared_lock loaded(CudaStaysLoaded(), std::try_to_lock); loaded) abort_nccl();
    const std::lock_guard lock(state->mutex);
    state->has_aborted = true;
    state->changed.notify_all();
  });
  pthread_setname_np(thread_.native_handle(), "nccl watchdog");
}

Watchdog::~Watchdog() { Abort(Error(ErrorKind::kAborted, "the communicator has been closed")); }

void Watchdog::Enforce(const Wait* wait) {
  const std::lock_guard lock(state_->mutex);
  state_->deadline = wait ? std::optional(wait->DeadlineOnly()) : std::nullopt;
}

std::optional<Error> Watchdog::verdict() const {
  const std::lock_guard lock(state_->mutex);
  return state_->verdict;
}

void Watchdog::Abort(const Error& cause) {
  if (!thread_.joinable()) return;
  std::unique_lock lock(state_->mutex);
  if (!state_->verdict) state_->verdict = cause;
  state_->changed.notify_all();
  const bool ended =
      state_->changed.wait_for(lock, kAbortPatience, [&] { return state_->has_aborted; });
  lock.unlock();
  if (ended) return thread_.join();
  Warn("NCCL's abort has not returned, so its GPU memory may stay taken until this process ends");
  thread_.detach();
}

}  // namespace collective::nccl
