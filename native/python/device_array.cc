#include "native/python/device_array.h"

#include <dlfcn.h>
#include <pybind11/stl.h>

#include "native/core/bytes.h"
#include "native/nccl/gpu.h"
#include "native/python/gil.h"

namespace collective::python {
namespace {

namespace py = pybind11;
using namespace py::literals;
using DlpackDevice = std::pair<int, int>;  // Its type and its number.

// What collectives on a GPU return. Other libraries take it over without a copy.
struct DeviceArray {
  DeviceArray(DType dtype, Shape shape, int gpu) : dtype(dtype), shape(std::move(shape)), gpu(gpu) {
    const WithoutGil release;
    memory = nccl::AllocateOnGpu(gpu, bytes());
  }

  ~DeviceArray() {
    const WithoutGil release;  // Freeing waits for the GPU, and that may wait for a thread.
    memory.reset();
  }

  size_t bytes() const { return CountElements(shape) * SizeOf(dtype); }

  // On the default stream, which is where other libraries' work goes unless they choose another.
  void Transfer(void* to, const void* from, nccl::Direction direction) const {
    if (bytes() == 0) return;
    const WithoutGil release;
    const nccl::OnGpu scope(gpu);
    COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes(), direction, nullptr);
    nccl::Drain(nullptr);
  }

  const DType dtype;
  Shape shape;
  const int gpu;
  nccl::Owned memory;
};

std::unique_ptr<DeviceArray> Upload(py::handle values, int gpu) {
  const Buffer host = Buffer::ToRead(values, {});
  auto array = std::make_unique<DeviceArray>(host.dtype, host.shape, gpu);
  array->Transfer(array->memory.get(), host.data, nccl::kHostToDevice);
  return array;
}

py::object Download(const DeviceArray& array) {
  const Buffer host = Buffer::Allocate(array.dtype, array.shape, {});
  array.Transfer(host.data, array.memory.get(), nccl::kDeviceToHost);
  return host.owner;
}

py::dict CudaArrayInterface(const DeviceArray& array) {
  const auto address = reinterpret_cast<uintptr_t>(array.memory.get());
  return py::dict("version"_a = 3, "shape"_a = py::tuple(py::cast(array.shape)),
                  "typestr"_a = NumpyType(array.dtype).attr("str"),
                  "data"_a = py::make_tuple(address, false));
}

std::unique_ptr<DeviceArray> Copy(const DeviceArray& array) {
  auto copy = std::make_unique<DeviceArray>(array.dtype, array.shape, array.gpu);
  copy->Transfer(copy->memory.get(), array.memory.get(), nccl::kDeviceToDevice);
  return copy;
}

DlpackDevice DeviceOf(const DeviceArray& array) { return {kDLCUDA, array.gpu}; }

py::capsule MakeCapsule(const DeviceArray& array) {
  struct Export {
    DLManagedTensor managed;
    Shape shape;
    nccl::Owned memory;
  };
  const size_t kind = std::string_view(kNumpyKinds).find(NumpyType(array.dtype).kind());
  const DLDataType type{
      static_cast<uint8_t>(array.dtype == DType::kBFloat16 ? size_t{kDLBfloat} : kind),
      static_cast<uint8_t>(8 * SizeOf(array.dtype)), 1};
  auto* exported = new Export{{}, array.shape, array.memory};
  exported->managed = {
      {array.memory.get(),
       {kDLCUDA, array.gpu},
       static_cast<int32_t>(array.shape.size()),
       type,
       exported->shape.data(),
       nullptr,
       0},
      exported,
      [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  // A consumer renames the capsule, and calls the deleter itself.
  return py::capsule(&exported->managed, "dltensor", [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor")) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    managed->deleter(managed);
  });
}

// The array is complete, so the consumer's stream has nothing to wait for.
py::capsule ExportDlpack(const DeviceArray& array, std::optional<DlpackDevice> device,
                         std::optional<bool> copy, const py::kwargs& /*stream_and_version*/) {
  if (device && *device != DeviceOf(array)) {
    throw py::buffer_error(Concat("The array is on GPU:", array.gpu,
                                  ", and cannot be exported to DLPack device (", device->first,
                                  ", ", device->second, "). numpy() copies it to the host."));
  }
  return copy.value_or(false) ? MakeCapsule(*Copy(array)) : MakeCapsule(array);
}

// The CUDA ordinal of the GPU that holds `data`, or nothing for host memory.
std::optional<int> AskDriverForGpu(const void* data) {
  constexpr int kMemoryType = 2, kDeviceOrdinal = 9;
  constexpr unsigned kDeviceMemory = 2;
  static const auto get_attribute = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void* function = driver ? dlsym(driver, "cuPointerGetAttribute") : nullptr;
    if (!function) Fail(ErrorKind::kSystem, "cannot load NVIDIA's driver: ", dlerror());
    return reinterpret_cast<int (*)(void*, int, const void*)>(function);
  }();
  unsigned type = 0;
  int gpu = 0;
  const bool failed =
      get_attribute(&type, kMemoryType, data) || get_attribute(&gpu, kDeviceOrdinal, data);
  return failed || type != kDeviceMemory ? std::nullopt : std::optional(gpu);
}

// TensorFlow puts its own number for a GPU in a capsule, which is not CUDA's once GPUs are hidden
// or split. So the memory decides. An empty tensor has none, and suits the `expected` GPU.
std::optional<int> FindGpu(const DLTensor& tensor, const Shape& shape, int expected) {
  if (tensor.device.device_type == kDLCUDAManaged) return tensor.device.device_id;
  if (tensor.device.device_type != kDLCUDA) return std::nullopt;
  if (CountElements(shape) == 0) return expected;
  const nccl::OnGpu scope(expected);  // The driver needs the thread to have a context.
  return AskDriverForGpu(tensor.data);
}

bool IsOfTensorFlow(py::handle source) {
  const std::string module = py::str(py::type::handle_of(source).attr("__module__"));
  return module.rfind("tensorflow.", 0) == 0;
}

py::capsule RequestCapsule(py::handle source, const Place& place) {
  // TensorFlow refuses to be given a stream. Its export waits on the host for the tensor's device.
  if (IsOfTensorFlow(source)) return source.attr("__dlpack__")();
  // The producer makes that stream wait for its own. DLPack calls the default stream 1.
  const uintptr_t stream = place.stream ? reinterpret_cast<uintptr_t>(place.stream) : 1;
  return source.attr("__dlpack__")("stream"_a = stream);
}

void RequireContiguous(const Buffer& buffer, const Shape& byte_strides) {
  if (byte_strides.empty() || CountElements(buffer.shape) == 0) return;
  for (size_t i = 0; i < buffer.shape.size(); ++i) {
    const int64_t expected = CountElements(buffer.shape, i + 1) * SizeOf(buffer.dtype);
    if (buffer.shape[i] > 1 && byte_strides.at(i) != expected)
      Fail(ErrorKind::kInvalid, "a tensor on a GPU must be contiguous");
  }
}

Buffer ViewCapsule(const py::capsule& capsule, int gpu) {
  const DLTensor& tensor = OpenCapsule(capsule);
  const Shape shape = ShapeOf(tensor);
  if (const auto found = FindGpu(tensor, shape, gpu); found != gpu) {
    Fail(ErrorKind::kInvalid, "the tensor must be on GPU:", gpu, ", but is on ",
         found ? Concat("GPU:", *found) : "the host");
  }
  const Buffer buffer{capsule, At(tensor.data, tensor.byte_offset), FromDlpack(tensor), shape};
  RequireContiguous(buffer, ByteStrides(tensor));
  return buffer;
}

Buffer ViewInterface(py::handle source, bool writable) {
  const py::dict interface = source.attr("__cuda_array_interface__");
  const auto field = [&](const char* name) { return interface.attr("get")(name); };
  const auto [address, read_only] = field("data").cast<std::pair<uintptr_t, bool>>();
  if (writable && read_only) Fail(ErrorKind::kInvalid, "`out` must be writable");
  if (!field("mask").is_none()) Fail(ErrorKind::kInvalid, "a masked array is not supported");
  const Buffer buffer{
      py::reinterpret_borrow<py::object>(source), reinterpret_cast<void*>(address),
      FromNumpy(py::dtype::from_args(field("typestr"))), field("shape").cast<Shape>(),
      reinterpret_cast<void*>(field("stream").cast<std::optional<uintptr_t>>().value_or(0))};
  RequireContiguous(buffer, field("strides").cast<std::optional<Shape>>().value_or(Shape()));
  return buffer;
}

}  // namespace

Buffer ViewOnGpu(py::handle source, const Place& place, bool writable) {
  if (py::isinstance<py::capsule>(source))
    return ViewCapsule(py::reinterpret_borrow<py::capsule>(source), *place.gpu);
  if (!py::isinstance<py::array>(source) && py::hasattr(source, "__dlpack__"))
    return ViewCapsule(RequestCapsule(source, place), *place.gpu);
  if (py::hasattr(source, "__cuda_array_interface__")) return ViewInterface(source, writable);
  Fail(ErrorKind::kInvalid, "the tensor must be on GPU:", *place.gpu, ", but is on the host");
}

Buffer AllocateDeviceArray(DType dtype, const Shape& shape, int gpu) {
  auto array = std::make_unique<DeviceArray>(dtype, shape, gpu);
  void* data = array->memory.get();
  return {py::cast(std::move(array)), data, dtype, shape};
}

void BindDeviceArray(py::module_& module) {
  py::class_<DeviceArray>(module, "DeviceArray", "A tensor in GPU memory, copied from `values`.")
      .def(py::init(&Upload), "values"_a, "gpu"_a = 0)
      .def("numpy", Download)
      .def_property_readonly("__cuda_array_interface__", CudaArrayInterface)
      .def("__dlpack__", ExportDlpack, py::kw_only(), "dl_device"_a = py::none(),
           "copy"_a = py::none())
      .def("__dlpack_device__", DeviceOf);
}

}  // namespace collective::python
