// What an input pipeline does to every batch. TensorFlow's own ops take dozens of nodes for it.

#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_tensor_data.h"
#include "tensorflow/core/platform/fingerprint.h"

namespace collective {
namespace {

using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// Eight bytes that stand for the tensors' shapes and contents. A resource or a dataset has only a
// shape.
REGISTER_OP("CollectiveStrategyBatchFingerprint")
    .Input("tensors: T")
    .Output("fingerprint: string")
    .Attr("T: list(type) >= 0")
    .SetShapeFn(tensorflow::shape_inference::ScalarShape);

void AddToFingerprint(const Tensor& tensor, uint64_t& total) {
  const auto add = [&](uint64_t part) { total = tensorflow::FingerprintCat64(total, part); };
  add(tensor.dims());
  for (int64_t length : tensor.shape().dim_sizes()) add(length);
  if (tensorflow::DataTypeCanUseMemcpy(tensor.dtype())) {
    add(tensorflow::Fingerprint64(tensor.tensor_data()));
  } else if (tensor.dtype() == tensorflow::DT_STRING) {
    const auto texts = tensor.flat<tensorflow::tstring>();
    for (int64_t i = 0; i < texts.size(); ++i) add(tensorflow::Fingerprint64(texts(i)));
  } else if (tensor.dtype() == tensorflow::DT_VARIANT) {
    const auto variants = tensor.flat<tensorflow::Variant>();
    for (int64_t i = 0; i < variants.size(); ++i) {
      if (variants(i).TypeName() == "tensorflow::DatasetVariantWrapper") continue;
      tensorflow::VariantTensorData contents;
      variants(i).Encode(&contents);
      for (const Tensor& part : contents.tensors()) AddToFingerprint(part, total);
    }
  }
}

class BatchFingerprintKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    uint64_t total = 0;
    for (int i = 0; i < context->num_inputs(); ++i) AddToFingerprint(context->input(i), total);
    Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &output));
    output->scalar<tensorflow::tstring>()().assign(reinterpret_cast<char*>(&total), sizeof total);
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchFingerprint").Device(tensorflow::DEVICE_CPU),
                        BatchFingerprintKernel);

// One replica's stretch of the rows. Where they do not divide, the first replicas get one more.
REGISTER_OP("CollectiveStrategyBatchPart")
    .Input("batch: T")
    .Input("replica: int64")
    .Output("rows: T")
    .Attr("T: type")
    .Attr("group_size: int >= 1")
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

class BatchPartKernel final : public tensorflow::OpKernel {
 public:
  explicit BatchPartKernel(OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("group_size", &replicas_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor& batch = context->input(0);
    OP_REQUIRES(context, batch.dims() > 0,
                absl::InvalidArgumentError(absl::StrCat("A scalar cannot be split over ", replicas_,
                                                        " replicas. Batch the data first.")));
    const int64_t replica = context->input(1).scalar<int64_t>()();
    const int64_t each = batch.dim_size(0) / replicas_, remainder = batch.dim_size(0) % replicas_;
    const int64_t begin = replica * each + std::min(replica, remainder);
    const Tensor rows = batch.Slice(begin, begin + each + (replica < remainder));
    // TensorFlow would take a slice of a user's NumPy array for its own, and compute in place.
    auto* const buffer =
        const_cast<tensorflow::TensorBuffer*>(tensorflow::DMAHelper::buffer(&rows));
    const bool is_borrowed = buffer && !buffer->root_buffer()->OwnsMemory();
    const bool can_share = rows.IsAligned() && !is_borrowed;
    context->set_output(0, can_share ? rows : tensorflow::tensor::DeepCopy(rows));
  }

  bool IsExpensive() override { return false; }

 private:
  int64_t replicas_;
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchPart").Device(tensorflow::DEVICE_CPU),
                        BatchPartKernel);

}  // namespace
}  // namespace collective
