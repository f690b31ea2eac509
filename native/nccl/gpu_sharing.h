#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "native/nccl/gpu.h"

namespace collective::nccl {

// One rank's use of a GPU, among the process's other groups on it. The kernels of two groups can
// deadlock unless they run in the same order on every GPU, so such groups take turns to launch,
// and each one's stream waits for the others'.
class GpuUser {
 public:
  GpuUser(int gpu, uint64_t group, Owned stream);
  ~GpuUser();
  GpuUser(const GpuUser&) = delete;

  bool HasOthers() const;

  // Takes the GPU's turn to launch, for as long as the result lives. The result is null if another
  // group has the turn, unless `forced`.
  Owned TakeTurn(bool forced);

  // The streams of the other groups that may still have work.
  std::vector<Owned> OthersAtWork() const;

  // Whether this rank has queued work, and not yet seen it end.
  std::atomic<bool> at_work{false};

 private:
  bool Competes(const GpuUser& other) const { return other.gpu_ == gpu_ && other.group_ != group_; }

  const int gpu_;
  const uint64_t group_;
  const Owned stream_;
  std::atomic<bool> has_turn_{false};
};

}  // namespace collective::nccl
