// Compiles only if the product's declarations of NCCL and CUDA match the real headers.
#include <cuda.h>
#include <cuda_runtime_api.h>
#define __CUDA_RUNTIME_H__  // Keeps out the C++ overloads, which the library does not export.
#include <nccl.h>

#include <type_traits>

#include "native/nccl/abi.h"

namespace collective::nccl {
namespace {

// Whether two types are passed alike. An opaque handle is a void*, and an enum an int.
template <typename Ours, typename Theirs>
constexpr bool Alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_void_v<A> || std::is_same_v<A, Config>) {
      return std::is_const_v<A> == std::is_const_v<B>;
    } else {
      return Alike<A, B>();
    }
  } else if constexpr (std::is_enum_v<Theirs>) {
    return (std::is_enum_v<Ours> || std::is_same_v<Ours, int>) && sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (std::is_class_v<Theirs>) {
    return std::is_class_v<Ours> && sizeof(Ours) == sizeof(Theirs) &&
           alignof(Ours) == alignof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool SameSignature(R (*)(Ours...), S (*)(Theirs...)) {
  return Alike<R, S>() && (Alike<Ours, Theirs>() && ...);
}

#define CHECK_SIGNATURE(name, signature) \
  static_assert(SameSignature(std::add_pointer_t<signature>{}, &::name), #name);
COLLECTIVE_NCCL_FUNCTIONS(CHECK_SIGNATURE)
COLLECTIVE_CUDA_FUNCTIONS(CHECK_SIGNATURE)
COLLECTIVE_DRIVER_FUNCTIONS(CHECK_SIGNATURE)
COLLECTIVE_COMPILER_FUNCTIONS(CHECK_SIGNATURE)

static_assert(offsetof(Config, size) == offsetof(ncclConfig_t, size));
static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(offsetof(Config, max_channels) == offsetof(ncclConfig_t, maxCTAs));
static_assert(kUndefined == NCCL_CONFIG_UNDEF_INT);
static_assert(kOldestVersion == NCCL_VERSION(2, 26, 0));

constexpr int kSameValues[][2] = {{kSuccess, ncclSuccess},
                                  {kInProgress, ncclInProgress},
                                  {kSum, ncclSum},
                                  {kProduct, ncclProd},
                                  {kMax, ncclMax},
                                  {kMin, ncclMin},
                                  {kInt8, ncclInt8},
                                  {kUInt8, ncclUint8},
                                  {kInt32, ncclInt32},
                                  {kUInt32, ncclUint32},
                                  {kInt64, ncclInt64},
                                  {kUInt64, ncclUint64},
                                  {kFloat16, ncclFloat16},
                                  {kFloat32, ncclFloat32},
                                  {kFloat64, ncclFloat64},
                                  {kBFloat16, ncclBfloat16},
                                  {kCudaNotReady, cudaErrorNotReady},
                                  {kStreamNonBlocking, cudaStreamNonBlocking},
                                  {kEventDisableTiming, cudaEventDisableTiming},
                                  {kHostToDevice, cudaMemcpyHostToDevice},
                                  {kDeviceToHost, cudaMemcpyDeviceToHost},
                                  {kDeviceToDevice, cudaMemcpyDeviceToDevice}};
static_assert([] {
  for (const auto& pair : kSameValues) {
    if (pair[0] != pair[1]) return false;
  }
  return true;
}());

}  // namespace
}  // namespace collective::nccl
