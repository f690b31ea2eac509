#include "native/nccl/engine.h"

#include <climits>
#include <thread>

#include "native/core/bytes.h"
#include "native/core/digest.h"

namespace collective::nccl {
namespace {

// The stream may be waiting behind the caller's own kernels, and giving up ends the group.
constexpr double kCancelGraceSeconds = 10;
constexpr double kCheckSeconds = 1e-3;

}  // namespace

Engine::Engine(int gpu, Group group, std::shared_ptr<Channel> channel, const UniqueId& id,
               const Config& config, const Wait& wait)
    : gpu_(gpu),
      group_(std::move(group)),
      channel_(std::move(channel)),
      stream_(MakeStream(gpu)),
      user_(gpu, Digest().Add({id.bytes, sizeof id.bytes}).value(), stream_),
      watchdog_(gpu, group_.own_name(), channel_, [handle = handle_] { handle->Abort(); }) {
  Guarded(wait, [&] {
    handle_->Open(group_.size(), id, group_.rank, config);
    Await([&] { return handle_->IsSettled(); });
  });
}

Engine::~Engine() {
  Shutdown(Blame(group_.own_worker(), ErrorKind::kAborted, "the communicator has been closed"));
}

void Engine::Shutdown(const Error& cause) {
  watchdog_.Abort(cause);
  if (!IsAtWork()) return;
  try {
    const OnGpu scope(gpu_);
    Drain(stream());
  } catch (const Error&) {
    // The GPU is lost, and the error that led here says more.
  }
  SetAtWork(false);
}

void Engine::SetAtWork(bool at_work) {
  user_.at_work = at_work;
  watchdog_.SetAtWork(at_work);
  group_.progress->SetTransferring(at_work);
}

void Engine::Guarded(const Wait& wait, const std::function<void()>& body) {
  wait_ = &wait;
  watchdog_.Enforce(wait.seconds());
  try {
    const OnGpu scope(gpu_);
    body();
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    // A failure of CUDA or NCCL does not say whose it is.
    const bool is_own = !error || (error->kind() == ErrorKind::kSystem && !error->worker());
    const Error named = is_own ? group_.OwnFault(ErrorKind::kSystem, thrown.what()) : *error;
    // The peers hear first: an abort may have to wait for theirs. NCCL's report of a dead peer
    // gives way to ours, which names it.
    const Error cause = channel_->Failure().value_or(named);
    channel_->Abort(cause);
    Shutdown(cause);
    throw cause;
  }
  watchdog_.Enforce(std::nullopt);
}

void Engine::Start(const Wait& wait, bool line_up, const std::function<void()>& enqueue) {
  const Owned turn = line_up ? TakeTurn(wait) : user_.TakeTurn(/*forced=*/true);
  Guarded(wait, [&] {
    SetAtWork(true);
    for (const Owned& other : line_up ? user_.OthersAtWork() : std::vector<Owned>())
      WaitFor(RecordEvent(gpu_, other.get()));
    enqueue();
  });
}

void Engine::Finish(const Wait& wait) {
  if (!IsAtWork()) return;
  Guarded(wait, [&] { AwaitStream(); });
  SetAtWork(false);
}

Owned Engine::TakeTurn(const Wait& wait) {
  while (true) {
    Owned turn = user_.TakeTurn(/*forced=*/false);
    const auto answers = channel_->Gather(turn ? "" : "busy", wait);
    if (std::count(answers.begin(), answers.end(), "") == group_.size()) return turn;
    turn = nullptr;
    if (wait.expired())
      Fail(ErrorKind::kTimeout, "another group kept a GPU for ", wait.seconds(), " s");
    std::this_thread::sleep_for(std::chrono::microseconds(RandomId() % 500));
  }
}

// The watchdog sees to the deadline and to the peers' faults.
void Engine::Await(const std::function<bool()>& done) const {
  const Clock::time_point start = Clock::now();
  Clock::time_point checked = start;
  Poll([&] {
    if (done()) return true;
    if (SecondsSince(checked) < kCheckSeconds) return false;
    checked = Clock::now();
    if (auto verdict = watchdog_.verdict()) throw *verdict;
    handle_->IsSettled();
    if (SecondsSince(start) > kCancelGraceSeconds && wait_->cancelled())
      throw group_.CancelledInTransfer();
    return false;
  });
}

void Engine::AwaitStream() const {
  Await([&] { return IsIdle(stream()); });
  // A kernel also ends, and leaves rubbish, if it met an error or if any rank's was aborted.
  handle_->IsSettled();
  if (auto cause = channel_->AbortCause()) throw *cause;
}

void Engine::WaitFor(const Owned& event) const {
  if (event) COLLECTIVE_CUDA(cudaStreamWaitEvent, stream(), event.get(), 0);
}

void Engine::Launch(const std::function<void()>& issue) {
  handle_->Group([&](Comm comm) {
    comm_in_group_ = comm;
    issue();
  });
  Await([&] { return handle_->IsSettled(); });
}

void Engine::Copy(void* to, const void* from, size_t bytes) const {
  if (bytes && to != from)
    COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, kDeviceToDevice, stream());
}

void Engine::CopyRows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                      size_t rows) const {
  if (width == 0 || rows == 0) return;
  if (rows > 1 && std::max(to_pitch, from_pitch) <= INT_MAX) {  // CUDA's limit on a pitch.
    return COLLECTIVE_CUDA(cudaMemcpy2DAsync, to, to_pitch, from, from_pitch, width, rows,
                           kDeviceToDevice, stream());
  }
  for (size_t row = 0; row < rows; ++row)
    Copy(At(to, row * to_pitch), At(from, row * from_pitch), width);
}

// A copy to or from pageable memory blocks the thread behind the stream, where nothing could abort
// it. So the stream is emptied first.
void Engine::Download(void* to, const void* from, size_t bytes) {
  AwaitStream();
  COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, kDeviceToHost, stream());
  AwaitStream();
}

void Engine::Upload(void* to, const void* from, size_t bytes) {
  AwaitStream();
  COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, kHostToDevice, stream());
  AwaitStream();
}

}  // namespace collective::nccl
