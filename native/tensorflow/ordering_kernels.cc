// The kernels that compute a collective's path and lane. See cross_device/ordering.py.
#include "native/core/error.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace collective {
namespace {

class TurnKernel final : public tensorflow::OpKernel {
 public:
  explicit TurnKernel(tensorflow::OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("steps", &steps_));
    OP_REQUIRES_OK(construction, construction->GetAttr("clear", &clear_));
  }

  void Compute(tensorflow::OpKernelContext* context) override {
    const auto path = context->input(1).flat<int32_t>();
    const int64_t length = path.size() && !clear_ ? path.size() + steps_.size() : 0;
    tensorflow::Tensor* next;
    OP_REQUIRES_OK(context, context->allocate_output(0, {length}, &next));
    if (length == 0) return;
    int32_t* end = std::copy_n(path.data(), path.size(), next->flat<int32_t>().data());
    std::copy(steps_.begin(), steps_.end(), end);
  }

  bool IsExpensive() override { return false; }

 private:
  std::vector<int32_t> steps_;
  bool clear_;
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyTurn").Device(tensorflow::DEVICE_CPU), TurnKernel);
REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyTurn")
                            .Device(tensorflow::DEVICE_GPU)
                            .HostMemory("token")
                            .HostMemory("path")
                            .HostMemory("next_path"),
                        TurnKernel);

class LaneOfIterationKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tensorflow::OpKernelContext* context) override {
    const std::string lane =
        Concat(context->input(0).tensor_data(), ", iteration ", context->frame_iter().iter_id);
    tensorflow::Tensor* output;
    OP_REQUIRES_OK(context,
                   context->allocate_output(0, {static_cast<int64_t>(lane.size())}, &output));
    lane.copy(static_cast<char*>(output->data()), lane.size());
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyLaneOfIteration").Device(tensorflow::DEVICE_CPU),
                        LaneOfIterationKernel);
REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyLaneOfIteration")
                            .Device(tensorflow::DEVICE_GPU)
                            .HostMemory("lane")
                            .HostMemory("own_lane"),
                        LaneOfIterationKernel);

}  // namespace
}  // namespace collective
