// The CUDA runtime, over the driver. TensorFlow takes its streams and events from the driver, so
// those calls here are the product's alone. They are the ones that are noted, and can be dropped.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <climits>
#include <cstring>
#include <thread>

#include "tests/simulator/driver.h"
#include "tests/simulator/fabric.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"
#include "tests/simulator/streams.h"

using namespace simulator;

namespace {

cudaError_t FromDriver(CUresult result) { return static_cast<cudaError_t>(result); }

// The runtime starts a thread on GPU 0.
int RuntimeGpu() {
  CurrentGpu() = std::max(CurrentGpu(), 0);
  UseGpu(CurrentGpu());
  return CurrentGpu();
}

void NoteOn(cudaStream_t stream, const std::string& what) {
  Note(what + " " + std::to_string(GpuOf(StreamOf(stream))));
}

std::atomic<int>& WaitsUntilDrop() {
  static std::atomic<int> count{Setting("DROP_WAIT", 0)};
  return count;
}

// Whether to skip this wait, as if the product had left it out.
bool DropsWait(cudaStream_t stream) {
  const bool drops = GpuOf(StreamOf(stream)) == 0 && WaitsUntilDrop() > 0 && !--WaitsUntilDrop();
  if (drops) Note("dropped");
  return drops;
}

}  // namespace

// Drops the nth wait from now on GPU 0, be it a stream's or the host's. 0 drops none.
extern "C" void simulator_drop_wait(int number) { WaitsUntilDrop() = number; }

// What nvcc's generated code calls.
extern "C" {
void** __cudaRegisterFatBinary(void*) { return new void*; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
unsigned __cudaPushCallConfiguration() { return 0; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  Dl_info info{};
  return FromDriver(RefuseKernel(dladdr(kernel, &info) && info.dli_sname ? info.dli_sname : "?"));
}

// Devices

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return "simulatorError"; }
const char* cudaGetErrorString(cudaError_t error) {
  const char* text;
  return cuGetErrorString(static_cast<CUresult>(error), &text), text;
}
cudaError_t cudaRuntimeGetVersion(int* version) { return FromDriver(Give(version, kCudaVersion)); }
cudaError_t cudaDriverGetVersion(int* version) { return FromDriver(Give(version, kCudaVersion)); }
cudaError_t cudaGetDeviceCount(int* count) {
  return cuDeviceGetCount(count), FromDriver(cuInit(0));
}
cudaError_t cudaGetDevice(int* gpu) { return FromDriver(Give(gpu, std::max(CurrentGpu(), 0))); }
cudaError_t cudaSetDevice(int gpu) {
  if (cuDeviceGet(&CurrentGpu(), gpu)) return cudaErrorInvalidDevice;
  return UseGpu(gpu), cudaSuccess;  // Since CUDA 12, it makes a context.
}
cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int gpu) {
  return FromDriver(cuDeviceGetPCIBusId(id, length, gpu));
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return FromDriver(cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attribute), gpu));
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  *properties = {};
  for (const auto& [field, attribute] :
       {std::pair(&properties->major, cudaDevAttrComputeCapabilityMajor),
        {&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount},
        {&properties->warpSize, cudaDevAttrWarpSize},
        {&properties->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
        {&properties->maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor}}) {
    cudaDeviceGetAttribute(field, attribute, gpu);
  }
  return cudaSuccess;
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* low, int* high) {
  return FromDriver(cuCtxGetStreamPriorityRange(low, high));
}

// Streams and events

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  if (flags != cudaStreamNonBlocking) Breach("a stream would synchronise with the default stream");
  return FromDriver(Give(stream, NewStream(RuntimeGpu())));
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  // Another thread's cudaFree or first kernel launch holds the context until the GPU is idle.
  while (HasFault("locked") && CountNcclKernels() > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  thread_local bool is_polling = false;  // Many queries make one wait.
  if (!is_polling && DropsWait(stream)) return cudaSuccess;
  const CUresult result = cuStreamQuery(stream);
  is_polling = result == CUDA_ERROR_NOT_READY;
  if (!is_polling) NoteOn(stream, "host_wait");
  return FromDriver(result);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (DropsWait(stream)) return cudaSuccess;
  return NoteOn(stream, "stream_wait"), FromDriver(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return RuntimeGpu(), FromDriver(cuEventCreate(event, flags));
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return NoteOn(stream, "event"), FromDriver(cuEventRecord(event, stream));
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return FromDriver(cuEventDestroy(event)); }

// Memory

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return RuntimeGpu(), FromDriver(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(data), bytes));
}
cudaError_t cudaFree(void* data) {
  return FromDriver(cuMemFree(reinterpret_cast<CUdeviceptr>(data)));
}
cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return FromDriver(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(data), value, bytes, stream));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  constexpr const char* kKinds[] = {"HtoH", "HtoD", "DtoH", "DtoD", ""};
  return FromDriver(Copy(to, from, bytes, stream, kKinds[kind]));
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t rows, cudaMemcpyKind, cudaStream_t stream) {
  if (width > std::min(to_pitch, from_pitch) || std::max(to_pitch, from_pitch) > INT_MAX)
    return cudaErrorInvalidPitchValue;
  const Use read{from, (rows - 1) * from_pitch + width, false};
  const Use write{to, (rows - 1) * to_pitch + width, true};
  if (OwnerOf(from, read.bytes) < 0 || OwnerOf(to, write.bytes) < 0)
    Breach("a copy of rows is of host memory, or overruns its buffer");
  Enqueue(StreamOf(stream), "a copy of rows", {read, write}, [=] {
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(Contents(to) + row * to_pitch, Contents(from) + row * from_pitch, width);
  });
  return cudaSuccess;
}
