#include "native/nccl/memory.h"

#include <algorithm>
#include <mutex>

#include "native/core/error.h"
#include "native/core/process.h"
#include "native/nccl/gpu.h"

namespace collective::nccl {
namespace {

constexpr char kLeaveRoom[] =
    "TensorFlow takes nearly all of a GPU's memory. To leave more for NCCL, set "
    "TF_DEVICE_MIN_SYS_MEMORY_IN_MB=4096 or higher, or TF_FORCE_GPU_ALLOW_GROWTH=true.";

// Estimates from the sizes of NCCL's buffers, for GPUs that are connected by NVLink.
constexpr int kUsualChannels = 32;
constexpr int kChannelsToAPeer = 8;  // For an all-to-all.
constexpr int kMostPeersOnAHost = 7;
constexpr int64_t kBytesAChannel = 24 << 20, kBytesAChannelToAPeer = 12 << 20;

int64_t EstimateBytes(int channels, int group_size) {
  const int peers = std::min(group_size - 1, kMostPeersOnAHost);
  return channels * kBytesAChannel +
         peers * std::min(channels, kChannelsToAPeer) * kBytesAChannelToAPeer;
}

}  // namespace

void SetMemoryDefaults() {
  // NCCL would wait for the first use of each algorithm, by when TensorFlow has the memory.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/false);
  // An all-to-all's buffers do come at its first use, so they must fit in what TensorFlow leaves.
  setenv("NCCL_MAX_P2P_NCHANNELS", Concat(kChannelsToAPeer).c_str(), /*overwrite=*/false);
}

int64_t FreeBytes(int gpu) {
  const OnGpu scope(gpu);
  size_t free = 0, total = 0;
  CheckDriver(Driver().cuMemGetInfo_v2(&free, &total), "cuMemGetInfo");
  return free;
}

int LimitChannels(int64_t free_bytes, int group_size) {
  int channels = kUsualChannels;
  // Half stays free for later groups, and for cuDNN's and cuBLAS's code.
  while (channels > 1 && EstimateBytes(channels, group_size) > free_bytes / 2) channels /= 2;
  const bool user_decides = !Environment("NCCL_MAX_CTAS").empty();
  if (channels == kUsualChannels || group_size == 1 || user_decides) return 0;
  static std::once_flag warned;
  std::call_once(warned, [&] {
    Warn(Concat("a GPU has only ", free_bytes >> 20, " MiB free, so a new group gets at most ",
                channels, " of NCCL's channels, and may be slower. ", kLeaveRoom));
  });
  return channels;
}

std::string AdviceIfOutOfMemory(const std::string& message) {
  for (const char* sign : {"out of memory", "Failed to CUDA malloc", "Failed to CUDA calloc"}) {
    if (message.find(sign) != std::string::npos) return Concat(". ", kLeaveRoom);
  }
  return "";
}

}  // namespace collective::nccl
