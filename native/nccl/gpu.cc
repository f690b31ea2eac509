#include "native/nccl/gpu.h"

#include <thread>

#include "native/core/error.h"
#include "native/core/wait.h"
#include "native/nccl/memory.h"

namespace collective::nccl {
namespace {

constexpr double kEagerSeconds = 300e-6;
constexpr double kDrainSeconds = 60;

[[noreturn]] void FailIn(const char* call, const std::string& why) {
  Fail(ErrorKind::kSystem, "got an error from ", call, ": ", why, AdviceIfOutOfMemory(why));
}

Owned Own(int gpu, void* resource, int (*release)(void*)) {
  return Owned(resource, [=](void* owned) {
    try {
      const OnGpu scope(gpu);
      release(owned);
    } catch (const Error&) {
      // The runtime may already have been unloaded, at the end of the process.
    }
  });
}

// Whether this process already uses the GPU. Asking makes no context.
bool HasContext(int gpu) {
  int device, active;
  unsigned flags;
  CheckDriver(Driver().cuDeviceGet(&device, gpu), "cuDeviceGet");
  CheckDriver(Driver().cuDevicePrimaryCtxGetState(device, &flags, &active),
              "cuDevicePrimaryCtxGetState");
  return active;
}

}  // namespace

void CheckCuda(int code, const char* call) {
  if (code != 0) FailIn(call, Cuda().cudaGetErrorString(code));
}

void CheckDriver(int code, const char* call) {
  if (code == 0) return;
  const char* text = nullptr;
  Driver().cuGetErrorString(code, &text);
  FailIn(call, text ? text : Concat("code ", code));
}

std::optional<int> ParseGpu(const std::string& device) {
  const bool valid = device.rfind("GPU:", 0) == 0 && device.size() > 4 && device.size() < 10 &&
                     device.find_first_not_of("0123456789", 4) == std::string::npos;
  return valid ? std::optional(std::stoi(device.substr(4))) : std::nullopt;
}

std::string BusId(int gpu) {
  int count = 0;
  const int code = Cuda().cudaGetDeviceCount(&count);
  if (code != 0 || gpu >= count) {
    Fail(ErrorKind::kSystem, "has no GPU:", gpu, " (",
         code ? Cuda().cudaGetErrorString(code) : Concat("CUDA finds ", count),
         "). Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES.");
  }
  char id[64] = {};
  COLLECTIVE_CUDA(cudaDeviceGetPCIBusId, id, sizeof id, gpu);
  return id;
}

OnGpu::OnGpu(int gpu) {
  COLLECTIVE_CUDA(cudaGetDevice, &previous_);
  COLLECTIVE_CUDA(cudaSetDevice, gpu);  // Also gives a new thread its context.
  switched_ = previous_ != gpu && HasContext(previous_);
}

OnGpu::~OnGpu() {
  if (switched_) Cuda().cudaSetDevice(previous_);
}

Owned AllocateOnGpu(int gpu, size_t bytes) {
  const OnGpu scope(gpu);
  void* data = nullptr;
  if (bytes) COLLECTIVE_CUDA(cudaMalloc, &data, bytes);
  return bytes ? Own(gpu, data, Cuda().cudaFree) : nullptr;
}

Owned MakeStream(int gpu) {
  const OnGpu scope(gpu);
  int lowest, highest;
  COLLECTIVE_CUDA(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
  Stream stream;
  COLLECTIVE_CUDA(cudaStreamCreateWithPriority, &stream, kStreamNonBlocking, highest);
  return Own(gpu, stream, Cuda().cudaStreamDestroy);
}

Owned RecordEvent(int gpu, Stream stream) {
  const OnGpu scope(gpu);
  Event event;
  COLLECTIVE_CUDA(cudaEventCreateWithFlags, &event, kEventDisableTiming);
  Owned owned = Own(gpu, event, Cuda().cudaEventDestroy);
  COLLECTIVE_CUDA(cudaEventRecord, event, stream);
  return owned;
}

void Poll(const std::function<bool()>& done) {
  for (const Wait eager(kEagerSeconds); !done();) {
    eager.expired() ? std::this_thread::sleep_for(std::chrono::microseconds(20))
                    : std::this_thread::yield();
  }
}

bool IsIdle(Stream stream) {
  const int code = Cuda().cudaStreamQuery(stream);
  if (code != kCudaNotReady) CheckCuda(code, "cudaStreamQuery");
  return code == 0;
}

void Drain(Stream stream) {
  const Wait wait(kDrainSeconds);
  Poll([&] { return IsIdle(stream) || wait.expired(); });
  if (!IsIdle(stream)) Fail(ErrorKind::kTimeout, "the GPU has been busy for ", kDrainSeconds, " s");
}

}  // namespace collective::nccl
