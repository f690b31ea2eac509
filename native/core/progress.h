#pragma once

#include <atomic>
#include <cstdint>

#include "native/core/call.h"
#include "native/core/wait.h"

namespace collective {

// Where one rank is among its group's calls.
struct Position {
  int32_t rank;
  uint32_t operation;  // An Operation: that of call number `entered`.
  uint64_t entered;
  uint64_t finished;
  double stalled_seconds;  // For how long it has been asleep on its peers, if it is now.
  // Its GPU has ended the calls up to this one. A rank that has failed will read no more either.
  uint64_t transferred;
};

// A rank's Position. The thread in a call writes it, and any thread may read it.
class Progress {
 public:
  void Enter(uint64_t call, Operation operation) {
    before_ = entered_.load(std::memory_order_relaxed);
    entered_.store(call << 8 | static_cast<uint8_t>(operation), std::memory_order_relaxed);
  }
  void Withdraw() { entered_.store(before_, std::memory_order_relaxed); }
  void Finish(uint64_t call) { finished_.store(call, std::memory_order_release); }

  void SetStalled(double seconds) {
    stalled_at_ = Clock::now();
    stalled_seconds_ = seconds;
  }

  void SetTransferring(bool transferring) {
    uses_gpu_ = true;
    transferred_ = transferring ? completed() : kNoLimit;
  }
  void Fail() { has_failed_ = true; }

  bool uses_gpu() const { return uses_gpu_; }
  uint64_t finished() const { return finished_; }
  // The number of finished calls, less those whose work is still on the GPU.
  uint64_t completed() const { return std::min<uint64_t>(transferred_, finished_); }

  Position Read(int rank) const {
    const uint64_t entered = entered_;
    // A sleeper that has stopped looking is held up by something else, such as the GIL.
    const bool looking = SecondsSince(stalled_at_) < 2 * Attention::kLongestLap;
    return {rank,      static_cast<uint32_t>(entered & 0xff), entered >> 8,
            finished_, looking ? stalled_seconds_.load() : 0, has_failed_ ? kNoLimit : completed()};
  }

 private:
  static constexpr uint64_t kNoLimit = UINT64_MAX;

  std::atomic<uint64_t> entered_{0};  // The number, then a byte for the operation.
  uint64_t before_ = 0;
  std::atomic<uint64_t> finished_{0};
  std::atomic<bool> uses_gpu_{false}, has_failed_{false};
  std::atomic<uint64_t> transferred_{kNoLimit};
  std::atomic<double> stalled_seconds_{0};
  std::atomic<Clock::time_point> stalled_at_{Clock::time_point()};
};

}  // namespace collective
