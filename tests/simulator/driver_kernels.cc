// The CUDA driver's modules and launches. The only GPU code that it knows is the product's
// division, and it does that itself, by the kernel's name: the PTX is not executed.
#include <cstring>
#include <fstream>
#include <map>

#include "native/core/half.h"
#include "tests/simulator/driver.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"
#include "tests/simulator/streams.h"

using namespace simulator;

struct CUfunc_st {
  size_t element_bytes;
  void (*divide)(void* to, const void* from, uint64_t count, uint32_t divisor);
};

namespace {

template <typename T, typename Wide = T>
CUfunc_st Division() {
  return {sizeof(T), [](void* to, const void* from, uint64_t count, uint32_t divisor) {
            for (uint64_t i = 0; i < count; ++i)
              static_cast<T*>(to)[i] = T(Wide(static_cast<const T*>(from)[i]) / Wide(divisor));
          }};
}

auto& divisions = *new std::map<std::string, CUfunc_st>{
    {"divide_float16", Division<collective::Float16, float>()},
    {"divide_bfloat16", Division<collective::BFloat16, float>()},
    {"divide_float32", Division<float>()},
    {"divide_float64", Division<double>()}};

}  // namespace

std::string*& simulator::RefusedKernel() {
  thread_local std::string* name = nullptr;
  return name;
}

// An error code here would make TensorFlow abort the process.
CUresult simulator::RefuseKernel(const std::string& name) {
  if (!RefusedKernel()) Die("compiled GPU code was launched outside an op: " + name);
  *RefusedKernel() = name;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (HasFault("no_compiler")) return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
  if (!Setting("PTX_FILE").empty())
    std::ofstream(Setting("PTX_FILE")) << static_cast<const char*>(image);
  const bool is_known = std::strstr(static_cast<const char*>(image), ".entry divide_");
  return is_known ? Give(module, &divisions) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return divisions.count(name) ? Give(function, &divisions.at(name)) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream handle, void** arguments, void**) {
  void* to = *static_cast<void**>(arguments[0]);
  const void* from = *static_cast<void**>(arguments[1]);
  const auto count = *static_cast<uint64_t*>(arguments[2]);
  const auto divisor = *static_cast<uint32_t*>(arguments[3]);
  const size_t bytes = count * function->element_bytes;
  Stream* stream = StreamOf(handle);
  if (OwnerOf(to, bytes) != GpuOf(stream) || OwnerOf(from, bytes) != GpuOf(stream))
    Breach("a kernel was given memory that is not on its GPU");
  Enqueue(stream, "a division", {{from, bytes, false}, {to, bytes, true}},
          [=] { function->divide(Contents(to), Contents(from), count, divisor); });
  return CUDA_SUCCESS;
}
