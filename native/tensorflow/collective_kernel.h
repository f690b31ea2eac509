#pragma once

#include <string>

#include "native/core/call_queue.h"
#include "native/tensorflow/attributes.h"
#include "xla/stream_executor/stream.h"

// What the kernels of all collectives share.
namespace collective {

using RunCall = decltype(CallQueue::Task::run);

// Counts an op's outputs, less `done`, which is the last.
inline int CountResults(tensorflow::OpKernelContext* context) { return context->num_outputs() - 1; }

// Reads the lane, the step and the site, and passes the path on as `done`.
inline CallQueue::Task BeginTask(tensorflow::OpKernelContext* context, const Attributes& given) {
  CallQueue::Task task{std::string(context->input(1).tensor_data()), given.options, nullptr,
                       nullptr};
  // Eager ops have no number, and functions that share one rendezvous all have -1.
  task.step = context->step_id() == -1 ? kNoStep : context->step_id();
  const auto path = context->input(2).flat<int32_t>();
  task.options.site.assign(path.data(), path.data() + path.size());
  if (path.size()) task.options.site.push_back(given.place);
  context->set_output(CountResults(context), context->input(2));
  return task;
}

inline tensorflow::TensorShape ToTensorShape(const Shape& dimensions) {
  tensorflow::TensorShape shape;
  const absl::Status status = tensorflow::TensorShape::BuildTensorShape(dimensions, &shape);
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  return shape;
}

inline Operand Input(tensorflow::OpKernelContext* context, int index = 0) {
  const tensorflow::Tensor& tensor = context->input(kFirstTensor + index);
  const auto dimensions = tensor.shape().dim_sizes();
  return {tensor.data(), nullptr, Shape(dimensions.begin(), dimensions.end())};
}

// An input with an output of its shape: its own buffer, if nothing else reads that.
inline Operand InputAndOutput(tensorflow::OpKernelContext* context, int index,
                              CallOptions& options) {
  Operand operand = Input(context, index);
  tensorflow::Tensor* output;
  const absl::Status status = context->forward_input_or_allocate_output(
      {kFirstTensor + index}, index, context->input(kFirstTensor + index).shape(), &output);
  if (status.ok()) {
    operand.output = output->data();
  } else {
    options.problem = status.message();
  }
  return operand;
}

// The inputs of an op on a pack of shards, with new outputs of the given shapes.
inline std::vector<Operand> InputsAndShapedOutputs(tensorflow::OpKernelContext* context,
                                                   const Attributes& given, CallOptions& options) {
  std::vector<Operand> pack;
  for (int i = 0; i < CountResults(context); ++i) {
    tensorflow::Tensor* output;
    const absl::Status status = context->allocate_output(i, given.shapes.at(i), &output);
    if (!status.ok()) options.problem = status.message();
    pack.emplace_back(Input(context, i)).output = status.ok() ? output->data() : nullptr;
  }
  return pack;
}

// Makes the call wait for its inputs: on a GPU, TensorFlow has only queued the kernels that write
// the inputs. The tensors must stay alive until the task is done, which is once NCCL's stream has
// finished with them.
inline void OrderAfterProducers(tensorflow::OpKernelContext* context,
                                const Communicator& communicator, CallOptions& options) {
  if (!options.problem.empty() || context->num_inputs() == kFirstTensor ||
      context->input_dtype(kFirstTensor) == tensorflow::DT_STRING)
    return;
  const bool on_gpu = context->device()->tensorflow_accelerator_device_info() != nullptr &&
                      context->input_memory_type(kFirstTensor) == tensorflow::DEVICE_MEMORY;
  if (on_gpu) {
    communicator.OrderAfter(
        context->op_device_context()->stream()->platform_specific_handle().stream, options);
  } else if (communicator.gpu()) {
    options.problem = "its tensors are in host memory, but NCCL needs them on the replica's GPU";
  }
}

// Registers an op's CPU and GPU kernels. `host_arguments` are those that the GPU kernel reads or
// writes itself. The tensors are not among them, even for int32: TensorFlow keeps most int32
// tensors in host memory, and copies them over for a kernel that does not declare so.
#define REGISTER_COLLECTIVE_KERNELS(name, host_arguments)                                  \
  REGISTER_KERNEL_BUILDER(Name("CollectiveStrategy" #name).Device(tensorflow::DEVICE_CPU), \
                          name##Kernel);                                                   \
  REGISTER_KERNEL_BUILDER(Name("CollectiveStrategy" #name)                                 \
                              .Device(tensorflow::DEVICE_GPU)                              \
                              .HostMemory("token")                                         \
                              .HostMemory("lane")                                          \
                              .HostMemory("path")                                          \
                              .HostMemory("done") host_arguments,                          \
                          name##Kernel)

}  // namespace collective
