#include "native/nccl/watchdog.h"

#include <pthread.h>

#include <condition_variable>
#include <shared_mutex>

#include "native/core/process.h"
#include "native/nccl/library.h"

namespace collective::nccl {
namespace {

// A peer may have done its part of the current call before it ended the group.
constexpr double kFailureGraceSeconds = 0.3;
// For word of an abort to reach the peers on other hosts.
constexpr std::chrono::milliseconds kWarningTime{300};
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
    Attention attention;  // A suspended job must not take the pause for NCCL's delay.
    double failed_seconds = 0;
    for (std::unique_lock lock(mutex); !verdict; changed.wait_for(lock, kPollInterval)) {
      const double lap = attention.Lap();
      if (allowed_seconds && (waited_seconds += lap) >= *allowed_seconds) {
        channel.Abort(
            Error(ErrorKind::kTimeout, Concat(own_name, " waited ", *allowed_seconds,
                                              " s for NCCL, though every rank had made the call")));
      }
      const std::optional<Error> failure = channel.Failure();
      if (failure && (failed_seconds += lap) > kFailureGraceSeconds) return void(verdict = failure);
    }
  }

  // Aborting a kernel can let the peers' end with rubbish, so they must know by then.
  void WarnPeers(Channel& channel) {
    if (!at_work) return;
    channel.Abort(*verdict);
    std::this_thread::sleep_for(kWarningTime);
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<double> allowed_seconds;
  double waited_seconds = 0;
  std::atomic<bool> at_work{false};
  std::optional<Error> verdict;  // It never changes once set.
  bool has_aborted = false;
};

Watchdog::Watchdog(int gpu, std::string own_name, std::shared_ptr<Channel> channel,
                   std::function<void()> abort_nccl)
    : state_(std::make_shared<State>()) {
  CudaStaysLoaded();
  thread_ = std::thread([=, state = state_]() mutable {
    // NCCL's abort ends by selecting the thread's GPU again. Left at 0, that would take memory
    // there.
    if (const std::shared_lock loaded(CudaStaysLoaded(), std::try_to_lock); loaded)
      Cuda().cudaSetDevice(gpu);
    state->Watch(own_name, *channel);
    state->WarnPeers(*channel);
    channel.reset();  // An abort that hangs must not keep this worker in its job.
    if (const std::shared_lock loaded(CudaStaysLoaded(), std::try_to_lock); loaded) abort_nccl();
    const std::lock_guard lock(state->mutex);
    state->has_aborted = true;
    state->changed.notify_all();
  });
  pthread_setname_np(thread_.native_handle(), "nccl watchdog");
}

Watchdog::~Watchdog() { Abort(Error(ErrorKind::kAborted, "the communicator has been closed")); }

void Watchdog::SetAtWork(bool at_work) { state_->at_work = at_work; }

void Watchdog::Enforce(std::optional<double> seconds) {
  const std::lock_guard lock(state_->mutex);
  state_->allowed_seconds = seconds;
  state_->waited_seconds = 0;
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
