#include "native/python/buffer.h"

#include "native/core/bytes.h"
#include "native/python/device_array.h"

namespace collective::python {
namespace {

namespace py = pybind11;

constexpr char kNotOnHost[] = "the tensor is on a GPU, but this transport needs it in host memory";

DType Require(const std::string& name) {
  const auto dtype = FindDType(name);
  if (!dtype) Fail(ErrorKind::kInvalid, UnsupportedDType(name));
  return *dtype;
}

// `kind` is NumPy's letter. Asking NumPy for the name would cost more than a small collective.
std::string TypeName(char kind, size_t bytes) {
  if (kind == 'b') return "bool";
  const char* family = kind == 'i'   ? "int"
                       : kind == 'u' ? "uint"
                       : kind == 'f' ? "float"
                       : kind == 'c' ? "complex"
                                     : nullptr;
  return family ? family + std::to_string(8 * bytes) : "";
}

// A view that keeps the capsule, whose destructor releases the tensor.
py::array ViewDlpack(const py::capsule& capsule) {
  const DLTensor& tensor = OpenCapsule(capsule);
  if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost)
    Fail(ErrorKind::kInvalid, kNotOnHost);
  const DType dtype = FromDlpack(tensor);
  const Shape shape = ShapeOf(tensor);
  return py::array(NumpyType(dtype), shape, ByteStrides(tensor),
                   At(tensor.data, tensor.byte_offset), capsule);
}

// Null if `source` offers no memory of its own.
py::object View(py::handle source) {
  if (py::isinstance<py::array>(source)) return py::reinterpret_borrow<py::object>(source);
  if (py::isinstance<py::capsule>(source))
    return ViewDlpack(py::reinterpret_borrow<py::capsule>(source));
  if (py::hasattr(source, "__dlpack__")) return ViewDlpack(source.attr("__dlpack__")());
  if (py::hasattr(source, "__cuda_array_interface__")) Fail(ErrorKind::kInvalid, kNotOnHost);
  return py::object();
}

bool IsPlain(const py::array& array) {
  constexpr int kFlags = py::array::c_style | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  return (array.flags() & kFlags) == kFlags;
}

Buffer Describe(const py::array& array) {
  return {array, const_cast<void*>(array.data()), FromNumpy(array.dtype()),
          Shape(array.shape(), array.shape() + array.ndim())};
}

Buffer ViewWritable(py::handle target) {
  const py::object view = View(target);
  if (!view || !IsPlain(view) || !py::array(view).writeable()) {
    Fail(ErrorKind::kInvalid, "`out` must be a writable, contiguous array");
  }
  return Describe(view);
}

}  // namespace

py::dtype NumpyType(DType dtype) {
  if (dtype != DType::kBFloat16) return py::dtype(NameOf(dtype));
  return py::dtype::from_args(py::module_::import("ml_dtypes").attr("bfloat16"));
}

DType FromNumpy(const py::dtype& dtype) {
  const bool native_order = dtype.byteorder() == '=' || dtype.byteorder() == '|';
  const auto common = FindDType(TypeName(dtype.kind(), dtype.itemsize()));
  return common && native_order ? *common : Require(py::str(dtype));
}

DType FromDlpack(const DLTensor& tensor) {
  const bool known =
      tensor.dtype.lanes == 1 && tensor.dtype.code <= kDLBool && tensor.dtype.bits % 8 == 0;
  if (known && tensor.dtype.code == kDLBfloat) return Require(Concat("bfloat", +tensor.dtype.bits));
  const std::string name =
      known ? TypeName(kNumpyKinds[tensor.dtype.code], tensor.dtype.bits / 8) : "";
  return Require(name.empty() ? Concat("with DLPack code ", +tensor.dtype.code) : name);
}

const DLTensor& OpenCapsule(const py::capsule& capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!managed) throw py::error_already_set();
  return static_cast<const DLManagedTensor*>(managed)->dl_tensor;
}

Buffer Buffer::ToRead(py::handle source, const Place& place) {
  if (place.gpu) return ViewOnGpu(source, place, false);
  py::object view = View(source);
  if (!view) view = py::module_::import("numpy").attr("asarray")(source);
  return Describe(IsPlain(view) ? view : view.attr("copy")("C"));
}

Buffer Buffer::ToWrite(py::handle target, const Buffer& input, const Place& place) {
  Buffer output = place.gpu ? ViewOnGpu(target, place, true) : ViewWritable(target);
  if (output.dtype != input.dtype || output.shape != input.shape) {
    Fail(ErrorKind::kInvalid, "`out` must have the dtype and shape of the input");
  }
  const size_t bytes = CountElements(input.shape) * SizeOf(input.dtype);
  if (output.data != input.data && At(output.data, 0) < At(input.data, bytes) &&
      At(input.data, 0) < At(output.data, bytes)) {
    Fail(ErrorKind::kInvalid, "`out` must be the input itself, or not overlap it");
  }
  return output;
}

Buffer Buffer::Allocate(DType dtype, const Shape& shape, const Place& place) {
  if (place.gpu) return AllocateDeviceArray(dtype, shape, *place.gpu);
  return Describe(py::array(NumpyType(dtype), shape));
}

}  // namespace collective::python
