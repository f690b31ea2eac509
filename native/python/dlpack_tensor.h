#pragma once

#include <dlpack/dlpack.h>

#include "native/core/types.h"

// Reads DLPack's descriptions of tensors.
namespace collective::python {

// NumPy's letter for each DLDataTypeCode up to kDLBool.
inline constexpr char kNumpyKinds[] = "iuf??cb";

inline Shape ShapeOf(const DLTensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }

// The strides in bytes, or none if the tensor gives none and so is row-major.
inline Shape ByteStrides(const DLTensor& tensor) {
  Shape strides;
  for (int i = 0; tensor.strides && i < tensor.ndim; ++i)
    strides.push_back(tensor.strides[i] * (tensor.dtype.bits / 8));
  return strides;
}

}  // namespace collective::python
