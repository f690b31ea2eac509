// Packs tensors into one string for another worker. SerializeTensor would copy them several times,
// and takes at most 2 GB.

#include "native/core/bytes.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace collective {
namespace {

using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// For each tensor, a parcel has a TensorProto after its length. Plain numbers follow the proto
// instead of being in it.
REGISTER_OP("CollectiveStrategyBatchPack")
    .Input("tensors: T")
    .Output("parcel: string")
    .Attr("T: list(type)")
    .SetShapeFn(tensorflow::shape_inference::ScalarShape);

class PackKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    std::vector<std::pair<std::string, std::string_view>> parts;
    size_t size = 0;
    for (int i = 0; i < context->num_inputs(); ++i) {
      const Tensor& tensor = context->input(i);
      tensorflow::TensorProto proto;
      std::string_view numbers;
      if (tensorflow::DataTypeCanUseMemcpy(tensor.dtype())) {
        proto.set_dtype(tensor.dtype());
        tensor.shape().AsProto(proto.mutable_tensor_shape());
        numbers = tensor.tensor_data();
      } else {
        tensor.AsProtoTensorContent(&proto);
      }
      parts.emplace_back(Writer().Put(proto.SerializeAsString()).bytes(), numbers);
      size += parts.back().first.size() + numbers.size();
    }
    Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &output));
    tensorflow::tstring& parcel = output->scalar<tensorflow::tstring>()();
    parcel.reserve(size);
    for (const auto& [proto, numbers] : parts) {
      parcel.append(proto.data(), proto.size()).append(numbers.data(), numbers.size());
    }
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchPack").Device(tensorflow::DEVICE_CPU),
                        PackKernel);

REGISTER_OP("CollectiveStrategyBatchUnpack")
    .Input("parcel: string")
    .Output("tensors: T")
    .Attr("T: list(type)")
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

class UnpackKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    Reader parcel(context->input(0).scalar<tensorflow::tstring>()());
    bool fits = true;
    try {
      for (int i = 0; fits && i < context->num_outputs(); ++i)
        fits = TakeOutput(parcel, context, i);
    } catch (const Error&) {
      fits = false;
    }
    OP_REQUIRES(context, fits && parcel.AtEnd(),
                absl::InvalidArgumentError(
                    "Another worker's batch has other dtypes or another structure than this one's. "
                    "Give all workers the same dataset."));
  }

 private:
  // Returns whether the parcel's next tensor is of the output's dtype.
  static bool TakeOutput(Reader& parcel, OpKernelContext* context, int index) {
    tensorflow::TensorProto proto;
    if (!proto.ParseFromString(parcel.Get<std::string>())) return false;
    if (proto.dtype() != context->expected_output_dtype(index)) return false;
    Tensor tensor;
    if (tensorflow::DataTypeCanUseMemcpy(proto.dtype())) {
      tensor = Tensor(proto.dtype(), tensorflow::TensorShape(proto.tensor_shape()));
      const std::string_view numbers = parcel.Take(tensor.TotalBytes());
      CopyBytes(tensor.data(), numbers.data(), numbers.size());
    } else if (!tensor.FromProto(proto)) {
      return false;
    }
    context->set_output(index, tensor);
    return true;
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchUnpack").Device(tensorflow::DEVICE_CPU),
                        UnpackKernel);

}  // namespace
}  // namespace collective
