#pragma once

#include <pybind11/numpy.h>

#include "native/core/call.h"
#include "native/python/dlpack_tensor.h"

namespace collective::python {

// Where a communicator's tensors are: on the host, or on a GPU and in the order of a stream.
struct Place {
  std::optional<int> gpu;
  void* stream = nullptr;
};

// Contiguous memory that a Python object owns.
struct Buffer {
  pybind11::object owner;
  void* data = nullptr;
  DType dtype = DType::kUInt8;
  Shape shape;
  void* stream = nullptr;  // That a GPU tensor says it is being written on.

  // Reads a NumPy array, a DLPack or CUDA array, or anything that NumPy converts. Copies only host
  // memory that is not contiguous. Throws Error, also if `source` is not where `place` says.
  static Buffer ToRead(pybind11::handle source, const Place& place);
  // Throws Error unless `target` can take, in place, a result like `input`.
  static Buffer ToWrite(pybind11::handle target, const Buffer& input, const Place& place);
  static Buffer Allocate(DType dtype, const Shape& shape, const Place& place);
};

pybind11::dtype NumpyType(DType dtype);
DType FromNumpy(const pybind11::dtype& dtype);
DType FromDlpack(const DLTensor& tensor);
const DLTensor& OpenCapsule(const pybind11::capsule& capsule);

}  // namespace collective::python
