// The CUDA driver's allocations, copies and fills.
#include <algorithm>
#include <cstring>

#include "tests/simulator/driver.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"
#include "tests/simulator/streams.h"

using namespace simulator;

namespace {

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// What a handle of the virtual memory functions stands for.
struct Physical {
  int gpu;
  size_t bytes;
};

template <typename T>
CUresult Fill(CUdeviceptr address, T value, size_t count, void* stream) {
  void* data = Pointer(address);
  if (count && OwnerOf(data, count * sizeof(T)) == kPageable) Breach("a fill of host memory");
  Enqueue(StreamOf(stream), "a fill", {{data, count * sizeof(T), true}},
          [=] { std::fill_n(reinterpret_cast<T*>(Contents(data)), count, value); });
  return CUDA_SUCCESS;
}

}  // namespace

CUresult simulator::Copy(void* to, const void* from, size_t bytes, void* handle,
                         const std::string& claimed) {
  if (bytes == 0) return CUDA_SUCCESS;
  const int source = OwnerOf(from, bytes), target = OwnerOf(to, bytes);
  std::string kind = std::string(source >= 0 ? "D" : "H") + "to" + (target >= 0 ? "D" : "H");
  if (!claimed.empty() && kind != claimed)
    Breach("a copy " + claimed + " is really " + kind + ", or overruns its buffer");
  if (source >= 0 && target >= 0 && source != target) kind = "peer";
  Note("copy " + kind + " " + std::to_string(bytes));

  // As in CUDA, pageable memory has been read or written by the time that the call returns.
  Stream* stream = StreamOf(handle);
  const std::string staged(Contents(from), source == kPageable ? bytes : 0);
  Enqueue(stream, "a copy " + kind,
          {{from, source >= 0 ? bytes : 0, false}, {to, target >= 0 ? bytes : 0, true}}, [=] {
            std::memmove(Contents(to), staged.empty() ? Contents(from) : staged.data(), bytes);
          });
  if (target == kPageable) Synchronize(Record(stream));
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return Give(bytes, TotalBytes()); }
CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return Give(free, FreeBytes(CurrentGpu())), Give(total, TotalBytes());
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (!Charge(CurrentGpu(), bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(Map(bytes)) | (HasTensorFlow() ? 0 : kGuardBit);
  return Register(Pointer(*address), bytes, CurrentGpu()), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (!address) return CUDA_SUCCESS;
  void* data = Pointer(address);
  const int gpu = OwnerOf(data);
  const size_t bytes = Unregister(data);
  // CUDA would wait here, but a pool like TensorFlow's would hand the memory out again at once.
  if (MayBeInUse(data, bytes)) {
    if (address & kGuardBit) Breach("a buffer was freed before its stream was known to be done");
    Synchronize(RecordAll(gpu));
  }
  Charge(gpu, -bytes);
  return Unmap(data, bytes), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  return Register(*data = Map(bytes), bytes, kPinned), CUDA_SUCCESS;
}
CUresult cuMemFreeHost(void* data) { return Unmap(data, Unregister(data)), CUDA_SUCCESS; }
CUresult cuMemHostRegister(void* data, size_t bytes, unsigned) {
  return Register(data, bytes, kPinned), CUDA_SUCCESS;
}
CUresult cuMemHostUnregister(void* data) { return Unregister(data), CUDA_SUCCESS; }

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return Give(bytes, 4096);
}
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* where, unsigned long long) {
  if (!Charge(where->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return Give(handle, new Physical{where->location.id, bytes});
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto* physical = reinterpret_cast<Physical*>(handle);
  Charge(physical->gpu, -physical->bytes);
  return delete physical, CUDA_SUCCESS;
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  return Give(address, Map(bytes));
}
CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return Unmap(Pointer(address), bytes), CUDA_SUCCESS;
}
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  return Register(Pointer(address), bytes, reinterpret_cast<Physical*>(handle)->gpu), CUDA_SUCCESS;
}
CUresult cuMemUnmap(CUdeviceptr address, size_t) {
  return Unregister(Pointer(address)), CUDA_SUCCESS;
}
CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) {
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Copy(Pointer(to), from, bytes, stream, "HtoD");
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(to, Pointer(from), bytes, stream, "DtoH");
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(Pointer(to), Pointer(from), bytes, stream, "DtoD");
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                           CUstream stream) {
  return cuMemcpyDtoDAsync(to, from, bytes, stream);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync(to, from, bytes, nullptr), cuStreamSynchronize(nullptr);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoHAsync(to, from, bytes, nullptr), cuStreamSynchronize(nullptr);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return Fill(to, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return Fill(to, value, count, stream);
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return Fill(to, value, count, nullptr), cuStreamSynchronize(nullptr);
}
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return Fill(to, value, count, nullptr), cuStreamSynchronize(nullptr);
}
