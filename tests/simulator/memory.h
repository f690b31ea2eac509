#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// The simulated GPUs and their memory, which is host memory of known owner.
namespace simulator {

// The machine's number for each CUDA ordinal, after CUDA_VISIBLE_DEVICES.
const std::vector<int>& VisibleGpus();
// The thread's GPU, or -1. As in CUDA, the driver and the runtime share it.
int& CurrentGpu();
// Notes the context that the first use of a GPU makes.
void UseGpu(int gpu);
bool HasContext(int gpu);

// What this process alone has left of a GPU's memory: other processes are not counted.
size_t TotalBytes();
size_t FreeBytes(int gpu);
// Takes from it, or returns false. Negative `bytes` are given back.
bool Charge(int gpu, int64_t bytes);

// An owner is a GPU's ordinal, or one of these.
inline constexpr int kPageable = -1, kPinned = -2;
int OwnerOf(const void* data, size_t bytes = 1);

void* Map(size_t bytes);
void Unmap(void* data, size_t bytes);
void Register(void* data, size_t bytes, int owner);
size_t Unregister(void* data);

// An address with this bit crashes host code that follows it, as a real GPU's would. TensorFlow's
// kernels are host code here, so only processes without TensorFlow get such addresses.
inline constexpr uintptr_t kGuardBit = uintptr_t{1} << 55;
inline char* Contents(const void* address) {
  return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) & ~kGuardBit);
}
bool HasTensorFlow();

}  // namespace simulator
