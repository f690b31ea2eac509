#pragma once

#include <climits>
#include <cstddef>

// The parts of NCCL and CUDA that are used, declared here so that building needs
// neither. tests/simulator/abi_check.cc holds them against the real headers.
namespace collective::nccl {

using Stream = void*;
using Event = void*;
using Comm = void*;

struct UniqueId {
  char bytes[128];
};

inline constexpr int kUndefined = INT_MIN;

// Later versions take their defaults for whatever lies beyond `size`.
struct Config {
  size_t size = offsetof(Config, max_channels) + sizeof(int);
  unsigned magic = 0xcafebeef;
  unsigned version = 21700;
  int blocking = 0;
  int cluster_size = kUndefined;
  int min_channels = kUndefined;
  int max_channels = kUndefined;
};

// Earlier versions block in ncclGroupEnd while they connect, where no timeout can act.
inline constexpr int kOldestVersion = 22600;

enum Result { kSuccess = 0, kInProgress = 7 };
enum Reduction { kSum, kProduct, kMax, kMin };
enum Type {
  kInt8,
  kUInt8,
  kInt32,
  kUInt32,
  kInt64,
  kUInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBFloat16
};

inline constexpr int kCudaNotReady = 600;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
enum Direction { kHostToDevice = 1, kDeviceToHost = 2, kDeviceToDevice = 3 };

// clang-format off
#define COLLECTIVE_NCCL_FUNCTIONS(F)                                                   \
  F(ncclGetVersion, int(int*))                                                         \
  F(ncclGetUniqueId, int(UniqueId*))                                                   \
  F(ncclGetErrorString, const char*(int))                                              \
  F(ncclGetLastError, const char*(Comm))                                               \
  F(ncclCommInitRankConfig, int(Comm*, int, UniqueId, int, Config*))                   \
  F(ncclCommGetAsyncError, int(Comm, int*))                                            \
  F(ncclCommAbort, int(Comm))                                                          \
  F(ncclGroupStart, int())                                                             \
  F(ncclGroupEnd, int())                                                               \
  F(ncclAllReduce, int(const void*, void*, size_t, Type, Reduction, Comm, Stream))     \
  F(ncclReduce, int(const void*, void*, size_t, Type, Reduction, int, Comm, Stream))   \
  F(ncclReduceScatter, int(const void*, void*, size_t, Type, Reduction, Comm, Stream)) \
  F(ncclAllGather, int(const void*, void*, size_t, Type, Comm, Stream))                \
  F(ncclBroadcast, int(const void*, void*, size_t, Type, int, Comm, Stream))           \
  F(ncclSend, int(const void*, size_t, Type, int, Comm, Stream))                       \
  F(ncclRecv, int(void*, size_t, Type, int, Comm, Stream))

#define COLLECTIVE_CUDA_FUNCTIONS(F)                                                               \
  F(cudaGetErrorString, const char*(int))                                                          \
  F(cudaGetDeviceCount, int(int*))                                                                 \
  F(cudaGetDevice, int(int*))                                                                      \
  F(cudaSetDevice, int(int))                                                                       \
  F(cudaDeviceGetPCIBusId, int(char*, int, int))                                                   \
  F(cudaDeviceGetStreamPriorityRange, int(int*, int*))                                             \
  F(cudaStreamCreateWithPriority, int(Stream*, unsigned, int))                                     \
  F(cudaStreamDestroy, int(Stream))                                                                \
  F(cudaStreamQuery, int(Stream))                                                                  \
  F(cudaStreamWaitEvent, int(Stream, Event, unsigned))                                             \
  F(cudaEventCreateWithFlags, int(Event*, unsigned))                                               \
  F(cudaEventRecord, int(Event, Stream))                                                           \
  F(cudaEventDestroy, int(Event))                                                                  \
  F(cudaMalloc, int(void**, size_t))                                                               \
  F(cudaFree, int(void*))                                                                          \
  F(cudaMemsetAsync, int(void*, int, size_t, Stream))                                              \
  F(cudaMemcpyAsync, int(void*, const void*, size_t, Direction, Stream))                           \
  F(cudaMemcpy2DAsync, int(void*, size_t, const void*, size_t, size_t, size_t, Direction, Stream))

#define COLLECTIVE_DRIVER_FUNCTIONS(F)                     \
  F(cuGetErrorString, int(int, const char**))              \
  F(cuDeviceGet, int(int*, int))                           \
  F(cuDevicePrimaryCtxGetState, int(int, unsigned*, int*)) \
  F(cuMemGetInfo_v2, int(size_t*, size_t*))

#define COLLECTIVE_COMPILER_FUNCTIONS(F)                                                   \
  F(cuModuleLoadData, int(void**, const void*))                                            \
  F(cuModuleGetFunction, int(void**, void*, const char*))                                  \
  F(cuLaunchKernel, int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                        unsigned, Stream, void**, void**))
// clang-format on

}  // namespace collective::nccl
