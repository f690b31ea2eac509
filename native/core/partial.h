#pragma once

#include <cstddef>

#include "native/core/types.h"

namespace collective {

// The form in which partial results of a reduction can be combined again, to give what one pass
// over all inputs would: half precision as float32, and a mean as a sum that cannot overflow.
class PartialForm {
 public:
  PartialForm(DType dtype, ReduceOp op);

  // The form that changes nothing, for a reduction that takes one pass.
  static PartialForm Plain(DType dtype, ReduceOp op);

  DType dtype() const { return dtype_; }
  ReduceOp op() const { return op_; }
  // The bytes of this form for each byte of the original. If 1, Widen only copies.
  size_t growth() const { return growth_; }

  // Converts `bytes` of the original to this form. The buffers may be the same if growth() is 1.
  void Widen(const void* original, void* partial, size_t bytes) const;
  void Finish(const void* partial, void* original, size_t bytes, int num_inputs) const;

 private:
  DType original_, dtype_;
  ReduceOp op_;
  bool mean_;
  size_t growth_ = 1;
};

}  // namespace collective
