// The CUDA driver's devices, streams and events.
#include "tests/simulator/driver.h"

#include <dlfcn.h>

#include <cstdio>

#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"
#include "tests/simulator/streams.h"

using namespace simulator;

struct CUevent_st {
  int gpu;
  std::mutex mutex = {};  // TensorFlow records one event from several threads.
  Moment recorded = {};

  Moment Read() {
    const std::lock_guard lock(mutex);
    return recorded;
  }
};

namespace {

CUcontext ContextOf(int gpu) { return reinterpret_cast<CUcontext>(uintptr_t(gpu + 1) << 12); }
int GpuOfContext(CUcontext context) { return int(reinterpret_cast<uintptr_t>(context) >> 12) - 1; }

// By the time that TensorFlow makes a stream, its kernels are registered and none has been built.
void AdaptTensorFlow() {
  void* library = dlopen("libsimulator_kernels.so", RTLD_NOW);
  if (!library) Die(dlerror());
  reinterpret_cast<void (*)()>(dlsym(library, "simulator_adapt_tensorflow"))();
}

int Attribute(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 8;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 16;  // TensorFlow ignores a GPU with under 8.
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return 65536;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return 1;
    default:
      return 0;
  }
}

}  // namespace

// What TensorFlow asks of NVIDIA's other libraries as it starts. Without NVML it finds no GPU and
// says nothing, and without the functions for messages it crashes.
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned length) {
  return std::snprintf(text, length, "575.0.0"), 0;
}
int cudnnGetProperty(int part, int* value) { return Give(value, part == 0 ? 9 : 99); }
int cudnnCreate(void** handle) { return Give(handle, &kCudaVersion); }
int cublasCreate_v2(void** handle) { return Give(handle, &kCudaVersion); }
int cublasLtCreate(void** handle) { return Give(handle, &kCudaVersion); }
const char* nvmlErrorString(int) { return "not simulated"; }
const char* cudnnGetErrorString(int) { return "not simulated"; }
const char* cublasGetStatusString(int) { return "not simulated"; }
}

// Devices

CUresult cuInit(unsigned) { return VisibleGpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return Give(version, kCudaVersion); }
CUresult cuGetErrorName(CUresult, const char** text) { return Give(text, "SIMULATOR_ERROR"); }
CUresult cuGetErrorString(CUresult result, const char** text) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return Give(text, "out of memory");
  if (result == CUDA_ERROR_NO_DEVICE) return Give(text, "no CUDA-capable device is detected");
  return Give(text, "refused by the simulator");
}
CUresult cuDeviceGetCount(int* count) { return Give(count, VisibleGpus().size()); }
CUresult cuDeviceGet(CUdevice* device, int gpu) {
  const bool exists = gpu >= 0 && gpu < static_cast<int>(VisibleGpus().size());
  return exists ? Give(device, gpu) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  return std::snprintf(name, length, "Simulated GPU"), CUDA_SUCCESS;
}
CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice gpu) {
  return std::snprintf(id, length, "0000:%02x:00.0", 0xe0 + VisibleGpus().at(gpu)), CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return Give(value, Attribute(attribute));
}
CUresult cuDeviceCanAccessPeer(int* can, CUdevice a, CUdevice b) { return Give(can, a != b); }

// Contexts

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  return Give(flags, 0), Give(active, HasContext(gpu));
}
CUresult cuDevicePrimaryCtxSetFlags(CUdevice, unsigned) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  return UseGpu(gpu), Give(context, ContextOf(gpu));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return Give(context, ContextOf(CurrentGpu())); }
CUresult cuCtxSetCurrent(CUcontext context) { return Give(&CurrentGpu(), GpuOfContext(context)); }
CUresult cuCtxGetDevice(CUdevice* gpu) { return Give(gpu, CurrentGpu()); }
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) { return CUDA_SUCCESS; }
CUresult cuCtxGetStreamPriorityRange(int* low, int* high) { return Give(low, 0), Give(high, -5); }
CUresult cuCtxSynchronize() { return Synchronize(RecordAll(CurrentGpu())), CUDA_SUCCESS; }

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr data) {
  const int owner = OwnerOf(reinterpret_cast<void*>(data));
  if (owner == kPageable) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Give(static_cast<CUcontext*>(out), ContextOf(std::max(owner, 0)));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Give(static_cast<int*>(out), std::max(owner, 0));
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return Give(static_cast<unsigned*>(out), 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Give(static_cast<bool*>(out), false);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Give(static_cast<unsigned*>(out),
                  owner >= 0 ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

// Streams and events

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  if (HasTensorFlow()) AdaptTensorFlow();
  return Give(stream, NewStream(CurrentGpu()));
}
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) { return Give(status, 0); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return Give(context, ContextOf(GpuOf(StreamOf(stream))));
}
CUresult cuStreamQuery(CUstream stream) {
  return Query(Record(StreamOf(stream))) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuStreamSynchronize(CUstream stream) {
  return Synchronize(Record(StreamOf(stream))), CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return WaitFor(StreamOf(stream), event->Read()), CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  Stream* stream = StreamOf(handle);
  EnqueueUrgent(stream, "a callback", {}, [=, before = Record(stream)] {
    Synchronize(before);  // It has passed, and now the host knows.
    function(argument);
  });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return Give(event, new CUevent_st{CurrentGpu()});
}
CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (event->gpu != GpuOf(StreamOf(stream))) return CUDA_ERROR_INVALID_HANDLE;
  const std::lock_guard lock(event->mutex);
  event->recorded = Record(StreamOf(stream));
  return CUDA_SUCCESS;
}
CUresult cuEventQuery(CUevent event) {
  return Query(event->Read()) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
CUresult cuEventSynchronize(CUevent event) { return Synchronize(event->Read()), CUDA_SUCCESS; }
