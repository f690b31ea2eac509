#include "native/shm/rounds.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <thread>

#include "native/core/bytes.h"

namespace collective::shm {
namespace {

using std::chrono::microseconds;

constexpr size_t kCacheLine = 64;
constexpr int kBusySpins = 128;
// A sleeper takes tens of microseconds to wake. Before a call opens the peers may be far away;
// within one they are at most a chunk behind.
constexpr microseconds kYieldBeforeCall{100};
constexpr microseconds kYieldWithinCall{500};
// The step ends when its slowest rank does, which is served sooner by a peer that is awake.
constexpr microseconds kYieldInHurry{1000};
// A call that has opened ends by itself, and giving it up ends the group, so it gets this long.
constexpr double kCancelGraceSeconds = 1;

constexpr size_t kMaxFailureBytes = 2047;  // Of the message.

enum FailureState : uint32_t { kHealthy, kBeingWritten, kFailed };

// Small enough to stay in cache, but never so small that a rank's share of a box is tiny.
size_t BoxBytes(int size) {
  return size == 2 ? 512 << 10 : std::max<size_t>(256 << 10, size * size_t{16 << 10});
}

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

// One counter serves as the barrier: round n is complete when it reaches n * size. So only the last
// rank to arrive wakes sleepers, once, and a rank can take its arrival back until then.
struct Rounds::Control {
  alignas(kCacheLine) std::atomic<uint64_t> arrivals;
  std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> wake_ups;  // The futex.
  alignas(kCacheLine) std::atomic<uint32_t> failure_state;
  char failure[kMaxFailureBytes + kCacheLine];  // An Error as Writer puts it: fields, then message.
};

// The data follows. The header's cache line is the only other one that a small call touches.
struct alignas(kCacheLine) Rounds::Box {
  std::atomic<uint64_t> round;  // The last one that its owner arrived for, to name latecomers.
  Header header;
};

size_t Rounds::SegmentBytes(int size) {
  return sizeof(Control) + 2 * size * (sizeof(Box) + BoxBytes(size));
}

Rounds::Rounds(std::shared_ptr<Segment> segment, Group group)
    : segment_(std::move(segment)),
      group_(std::move(group)),
      box_bytes_(BoxBytes(group_.size())),
      crowded_(group_.size() > static_cast<int>(std::thread::hardware_concurrency())),
      shares_process_(group_.CountOwnReplicas() > 1),
      control_(*reinterpret_cast<Control*>(segment_->data())) {}

Rounds::Box& Rounds::box(int rank, uint64_t round) const {
  // Two ranks trade boxes, so that each writes the lines that it has just read into its own cache.
  // Between cores that share no cache, that is three times as fast as taking lines back.
  const size_t owner = group_.size() == 2 ? (rank + round / 2) % 2 : rank;
  const size_t offset = sizeof(Control) + (2 * owner + round % 2) * (sizeof(Box) + box_bytes_);
  return *reinterpret_cast<Box*>(segment_->data() + offset);
}

Header& Rounds::out_header() const { return box(group_.rank, completed_ + 1).header; }
const Header& Rounds::in_header(int rank) const { return box(rank, completed_).header; }

char* Rounds::outbox() const {
  return reinterpret_cast<char*>(&box(group_.rank, completed_ + 1) + 1);
}

const char* Rounds::inbox(int rank) const {
  return reinterpret_cast<const char*>(&box(rank, completed_) + 1);
}

void Rounds::Open(const Wait& wait) {
  if (control_.failure_state == kFailed) throw *Failure();
  Complete(wait, true);
}

// Waiting on the caller's thread could take the core, or the very thread, that a peer needs.
bool Rounds::CanHurry() const {
  const bool is_last = control_.arrivals + 1 == (completed_ + 1) * group_.size();
  return is_last || !(crowded_ || shares_process_);
}

void Rounds::Advance(const Wait& wait) { Complete(wait, false); }

void Rounds::Complete(const Wait& wait, bool opening) {
  const uint64_t round = completed_ + 1, target = round * group_.size();
  std::atomic<uint64_t>& arrived_for = box(group_.rank, round).round;
  arrived_for.store(round, std::memory_order_relaxed);
  if (++control_.arrivals == target) {
    WakeAll();
  } else if (opening && wait.hurried()) {
    if (!Spin(target, kYieldInHurry) && Withdraw(target)) {
      arrived_for.store(0, std::memory_order_relaxed);
      throw Error(ErrorKind::kTooEarly, "the peers have not arrived");
    }
  } else if (!Spin(target, opening ? kYieldBeforeCall : kYieldWithinCall)) {
    Stall stall(wait);
    for (Sleep(target); control_.arrivals < target; Sleep(target)) {
      auto reason = FindReasonToStop(wait, stall.Tick() > kCancelGraceSeconds || opening);
      // A peer may complete the round and then leave, so the count has the last word.
      if (!reason || !Withdraw(target)) continue;
      if (reason->kind() != ErrorKind::kCancelled) throw *reason;
      if (!opening) throw group_.CancelledInTransfer();
      arrived_for.store(0, std::memory_order_relaxed);
      throw *reason;
    }
  }
  completed_ = round;
}

bool Rounds::Spin(uint64_t target, microseconds patience) const {
  for (int i = 0; i < (crowded_ ? 0 : kBusySpins); ++i) {
    if (control_.arrivals >= target) return true;
    Relax();
  }
  const auto limit = Clock::now() + patience;
  while (control_.arrivals < target) {
    if (Clock::now() > limit) return false;
    sched_yield();
  }
  return true;
}

void Rounds::Sleep(uint64_t target) const {
  ++control_.sleepers;
  const uint32_t seen = control_.wake_ups;
  if (control_.arrivals < target && control_.failure_state != kFailed) {
    const timespec timeout{0, std::chrono::nanoseconds(kPollInterval).count()};
    syscall(SYS_futex, &control_.wake_ups, FUTEX_WAIT, seen, &timeout, nullptr, 0);
  }
  --control_.sleepers;
}

void Rounds::WakeAll() const {
  if (control_.sleepers == 0) return;
  ++control_.wake_ups;
  syscall(SYS_futex, &control_.wake_ups, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool Rounds::Withdraw(uint64_t target) const {
  uint64_t count = control_.arrivals;
  while (count < target) {
    if (control_.arrivals.compare_exchange_weak(count, count - 1)) return true;
  }
  return false;
}

std::optional<Error> Rounds::AbortCause() const {
  if (control_.failure_state != kFailed) return std::nullopt;
  return Reader({control_.failure, sizeof control_.failure}).GetError();
}

std::optional<Error> Rounds::Failure() const {
  if (auto cause = AbortCause()) return cause;
  if (find_failure_) return find_failure_();
  return group_.supervisor->FindDeparture(group_);
}

std::optional<Error> Rounds::FindReasonToStop(const Wait& wait, bool may_cancel) const {
  if (auto failure = Failure()) return failure;
  if (may_cancel && wait.cancelled()) return group_.Cancelled();
  if (!wait.expired()) return std::nullopt;
  std::vector<int> late;
  for (int r = 0; r < group_.size(); ++r) {
    if (box(r, completed_ + 1).round != completed_ + 1) late.push_back(r);
  }
  Latecomers guess = group_.NameLatecomers(late);
  if (find_failure_) guess.worker.reset();  // It may be waiting for the rest of the larger group.
  return wait.Timeout(group_.own_name(), guess);
}

void Rounds::Abort(const Error& error) {
  uint32_t expected = kHealthy;
  if (!control_.failure_state.compare_exchange_strong(expected, kBeingWritten)) return;
  const Error cut = error.Reworded(ValidUtf8(error.what(), kMaxFailureBytes));
  Writer().Put(cut).bytes().copy(control_.failure, sizeof control_.failure);
  control_.failure_state = kFailed;
  WakeAll();
}

}  // namespace collective::shm
