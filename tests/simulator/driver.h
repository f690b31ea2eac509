#pragma once

#include <cuda.h>

#include <string>

// What the simulated driver shares with the runtime and with TensorFlow's kernels.
namespace simulator {

inline constexpr int kCudaVersion = 12090;

template <typename T, typename Value>
CUresult Give(T* out, Value value) {
  if (out) *out = (T)value;
  return CUDA_SUCCESS;
}

// `claimed` is such as "HtoD", or empty if the caller leaves the direction to CUDA.
CUresult Copy(void* to, const void* from, size_t bytes, void* stream, const std::string& claimed);

// Compiled GPU code cannot run. A TensorFlow kernel that launches some fails its op.
CUresult RefuseKernel(const std::string& name);
// While a TensorFlow kernel runs, where RefuseKernel puts the name. Else null.
std::string*& RefusedKernel();

}  // namespace simulator
