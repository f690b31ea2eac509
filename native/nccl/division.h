#pragma once

#include "native/nccl/abi.h"

namespace collective::nccl {

// GPU kernels that turn a sum into a mean. NCCL's own mean, ncclAvg, cannot use NVLS, the
// reduction inside an NVLink switch. They are PTX that the driver compiles, so that building the
// package needs no CUDA compiler.
class Division {
 public:
  // Returns a GPU's kernels, which the first call loads. Throws if the driver cannot compile them.
  static const Division& On(int gpu);

  // Queues `to = from / divisor` for a floating-point `type`. The GPU must be the current one.
  void Enqueue(Type type, void* to, const void* from, size_t count, int divisor,
               Stream stream) const;

 private:
  explicit Division(int gpu);

  void* kernels_[kBFloat16 + 1] = {};  // By Type.
};

}  // namespace collective::nccl
