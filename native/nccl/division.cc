#include "native/nccl/division.h"

#include <map>
#include <mutex>

#include "native/core/error.h"
#include "native/nccl/gpu.h"

namespace collective::nccl {
namespace {

constexpr unsigned kThreadsABlock = 256;

// `body` divides the element at %from by %n, and stores it at %to.
struct Kernel {
  Type type;
  const char* name;
  int element_bytes;
  const char* body;
};

constexpr Kernel kKernels[] = {
    {kFloat16, "divide_float16", 2, R"(
  ld.b16 %half, [%from];
  cvt.f32.f16 %x, %half;
  div.rn.f32 %x, %x, %y;
  cvt.rn.f16.f32 %half, %x;
  st.b16 [%to], %half;)"},
    // Older GPUs have no instructions for bfloat16, which is the upper half of a float32.
    {kBFloat16, "divide_bfloat16", 2, R"(
  ld.u16 %a, [%from];
  shl.b32 %a, %a, 16;
  mov.b32 %x, %a;
  div.rn.f32 %x, %x, %y;
  mov.b32 %a, %x;
  bfe.u32 %b, %a, 16, 1;  // Round to the nearest, and ties to even.
  add.u32 %a, %a, %b;
  add.u32 %a, %a, 0x7fff;
  shr.u32 %a, %a, 16;
  setp.nan.f32 %p, %x, %x;
  selp.u32 %a, 0x7fff, %a, %p;
  st.u16 [%to], %a;)"},
    {kFloat32, "divide_float32", 4, R"(
  ld.f32 %x, [%from];
  div.rn.f32 %x, %x, %y;
  st.f32 [%to], %x;)"},
    {kFloat64, "divide_float64", 8, R"(
  ld.f64 %wide_x, [%from];
  cvt.rn.f64.u32 %wide_y, %n;
  div.rn.f64 %wide_x, %wide_x, %wide_y;
  st.f64 [%to], %wide_x;)"}};

// Each thread finds its one element, and leaves if that is past the end.
constexpr char kPrologue[] = R"((
    .param .u64 to, .param .u64 from, .param .u64 count, .param .u32 divisor) {
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %a, %b, %n;
  .reg .b64 %index, %count, %to, %from;
  .reg .f32 %x, %y;
  .reg .f64 %wide_x, %wide_y;
  mov.u32 %a, %tid.x;
  cvt.u64.u32 %index, %a;
  mov.u32 %a, %ctaid.x;
  mov.u32 %b, %ntid.x;
  mad.wide.u32 %index, %a, %b, %index;
  ld.param.u64 %count, [count];
  setp.ge.u64 %p, %index, %count;
  @%p ret;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u32 %n, [divisor];
  cvt.rn.f32.u32 %y, %n;
)";

std::string WritePtx() {
  std::string text = ".version 7.0\n.target sm_52\n.address_size 64\n";
  for (const Kernel& kernel : kKernels) {
    text += Concat(".visible .entry ", kernel.name, kPrologue);
    for (const char* address : {"%to", "%from"})
      text += Concat("  mad.lo.u64 ", address, ", %index, ", kernel.element_bytes, ", ", address,
                     ";\n");
    text += Concat(kernel.body, "\n  ret;\n}\n");
  }
  return text;
}

}  // namespace

const Division& Division::On(int gpu) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<int, Division>;
  const std::lock_guard lock(mutex);
  if (!loaded.count(gpu)) loaded.emplace(gpu, Division(gpu));
  return loaded.at(gpu);
}

Division::Division(int gpu) {
  const OnGpu scope(gpu);
  void* module;
  CheckDriver(Compiler().cuModuleLoadData(&module, WritePtx().c_str()), "cuModuleLoadData");
  for (const Kernel& kernel : kKernels) {
    CheckDriver(Compiler().cuModuleGetFunction(&kernels_[kernel.type], module, kernel.name),
                "cuModuleGetFunction");
  }
}

void Division::Enqueue(Type type, void* to, const void* from, size_t count, int divisor,
                       Stream stream) const {
  if (count == 0) return;
  void* arguments[] = {&to, &from, &count, &divisor};
  const unsigned blocks = (count + kThreadsABlock - 1) / kThreadsABlock;
  CheckDriver(Compiler().cuLaunchKernel(kernels_[type], blocks, 1, 1, kThreadsABlock, 1, 1, 0,
                                        stream, arguments, nullptr),
              "cuLaunchKernel");
}

}  // namespace collective::nccl
