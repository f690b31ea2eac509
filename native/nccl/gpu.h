#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "native/nccl/library.h"

// Owners for what the CUDA runtime hands out. A GPU is named by its CUDA ordinal.
namespace collective::nccl {

void CheckCuda(int code, const char* call);
void CheckDriver(int code, const char* call);
#define COLLECTIVE_CUDA(function, ...) \
  ::collective::nccl::CheckCuda(::collective::nccl::Cuda().function(__VA_ARGS__), #function)

// The 1 of "GPU:1", or nothing for any other device.
std::optional<int> ParseGpu(const std::string& device);

// Returns the GPU's PCI address. Throws if there is no such GPU.
std::string BusId(int gpu);

// Makes a GPU this thread's current one for a while. The thread goes back only to a GPU that the
// process already uses: one that never chose reports GPU 0, which may be another worker's, and
// selecting that would take memory on it for a context.
class OnGpu {
 public:
  explicit OnGpu(int gpu);
  ~OnGpu();
  OnGpu(const OnGpu&) = delete;

 private:
  int previous_ = 0;
  bool switched_ = false;
};

using Owned = std::shared_ptr<void>;

Owned AllocateOnGpu(int gpu, size_t bytes);

// Makes a stream of the highest priority, with no implicit ties to the default stream.
Owned MakeStream(int gpu);

// An event after the work that `stream` holds now.
Owned RecordEvent(int gpu, Stream stream);

// Asks `done` until it says so: eagerly at first, then without taking a core.
void Poll(const std::function<bool()>& done);

bool IsIdle(Stream stream);

// Waits for the work on `stream`, for a bounded time.
void Drain(Stream stream);

}  // namespace collective::nccl
