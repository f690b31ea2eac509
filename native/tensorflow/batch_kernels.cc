// The ops that start a call and return, and the op that later waits for it. See core/batch.h.
#include "native/core/batch.h"
#include "native/tensorflow/collective_kernel.h"

namespace collective {
namespace {

using tensorflow::OpKernelConstruction;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// What a call writes to. The waiting op gives out these, and not its own inputs, which a graph
// rewrite might have copied before they were written.
struct Started {
  std::vector<Tensor> outputs;
  std::optional<tensorflow::CancellationToken> cancellation;
};

Error BatchIsGone() {
  return Error(ErrorKind::kCancelled, "The step of this collective was cancelled.");
}

class StartKernel : public tensorflow::OpKernel {
 public:
  explicit StartKernel(OpKernelConstruction* construction)
      : OpKernel(construction, /*is_deferred=*/true) {
    OP_REQUIRES_OK(construction, attributes_.Read(*construction));
  }

  void Compute(OpKernelContext* context) final {
    const auto queue = CallQueue::Find(attributes_.queue_key);
    OP_REQUIRES(context, queue, attributes_.Closed());
    CallQueue::Task task = BeginTask(context, attributes_);
    const bool is_first = attributes_.index == 0;
    const auto batch = (is_first ? Batch::Open : Batch::Find)(attributes_.queue_key, task.lane);
    OP_REQUIRES(context, batch, attributes_.ToStatus(BatchIsGone()));
    const auto started = std::make_shared<Started>();
    if (is_first) CancelWithStep(context, batch, *started);
    task.run = Prepare(context, task.options, *started);
    OrderAfterProducers(context, queue->communicator(), task.options);
    // A step that fails must not end while its call could still be matched with one of the next
    // step's.
    context->inc_num_deferred_ops_function()();
    task.done = [let_step_end = context->dec_num_deferred_ops_function()](const Error*) {
      const AsTensorFlowThread arithmetic;
      let_step_end();
    };
    batch->Start(*queue, std::move(task), started);
  }

 protected:
  // The result outlives `context`, so it must own the inputs.
  virtual RunCall Prepare(OpKernelContext* context, CallOptions& options, Started& started) = 0;

  Attributes attributes_;

 private:
  // This op ends before its call does, so the call cannot ask its context, as other kernels' do.
  static void CancelWithStep(OpKernelContext* context, const std::shared_ptr<Batch>& batch,
                             Started& started) {
    auto* manager = context->cancellation_manager();
    if (!manager) return;
    const auto cancel = [weak = std::weak_ptr(batch)] {
      if (const auto alive = weak.lock()) alive->Cancel();
    };
    started.cancellation = manager->get_cancellation_token();
    if (!manager->RegisterCallback(*started.cancellation, cancel)) cancel();
  }
};

class StartAllReduceKernel final : public StartKernel {
 public:
  using StartKernel::StartKernel;

  RunCall Prepare(OpKernelContext* context, CallOptions& options, Started& started) override {
    std::vector<Operand> pack;
    std::vector<Tensor> inputs;
    for (int i = 0; i < CountResults(context); ++i) {
      const Operand& operand = pack.emplace_back(InputAndOutput(context, i, options));
      if (!options.problem.empty()) {
        context->set_output(i, context->input(kFirstTensor + i));
        continue;
      }
      if (operand.input != operand.output) inputs.push_back(context->input(kFirstTensor + i));
      started.outputs.push_back(*context->mutable_output(i));
    }
    return [dtype = attributes_.dtype, op = attributes_.op, pack = std::move(pack),
            inputs = std::move(inputs)](Communicator& communicator, const CallOptions& options) {
      communicator.AllReduce(dtype, pack, op, options);
    };
  }
};

class StartReduceScatterPackKernel final : public StartKernel {
 public:
  using StartKernel::StartKernel;

  RunCall Prepare(OpKernelContext* context, CallOptions& options, Started& started) override {
    std::vector<Operand> pack = InputsAndShapedOutputs(context, attributes_, options);
    std::vector<Tensor> inputs;
    for (int i = 0; i < CountResults(context); ++i) {
      inputs.push_back(context->input(kFirstTensor + i));
      if (!context->mutable_output(i)) context->set_output(i, inputs.back());
      started.outputs.push_back(*context->mutable_output(i));
    }
    return [given = attributes_, pack = std::move(pack), inputs = std::move(inputs)](
               Communicator& communicator, const CallOptions& options) {
      given.MoveShards(Operation::kReduceScatter, pack, communicator, options);
    };
  }
};

class StartAllGatherKernel final : public StartKernel {
 public:
  using StartKernel::StartKernel;

  RunCall Prepare(OpKernelContext* context, CallOptions&, Started& started) override {
    const Tensor& input = context->input(kFirstTensor);
    context->set_output(0, input);  // It only stands for the result, whose size is not known yet.
    const Allocator allocate = [&started, type = input.dtype(),
                                allocator =
                                    context->device()->GetAllocator({})](const Shape& shape) {
      const Tensor& output = started.outputs.emplace_back(allocator, type, ToTensorShape(shape));
      if (!output.IsInitialized())
        throw std::runtime_error("it is out of memory for " + output.shape().DebugString());
      return output.data();
    };
    return [dtype = attributes_.dtype, axis = attributes_.axis, operand = Input(context), input,
            allocate](Communicator& communicator, const CallOptions& options) {
      communicator.AllGather(dtype, operand, axis, allocate, options);
    };
  }
};

class AwaitKernel final : public tensorflow::AsyncOpKernel {
 public:
  explicit AwaitKernel(OpKernelConstruction* construction) : AsyncOpKernel(construction) {
    OP_REQUIRES_OK(construction, attributes_.Read(*construction));
  }

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    const auto batch = Batch::Find(attributes_.queue_key, BeginTask(context, attributes_).lane);
    OP_REQUIRES_ASYNC(context, batch, attributes_.ToStatus(BatchIsGone()), done);
    // The caller of the callback keeps the batch alive.
    batch->WhenDone([this, context, &batch = *batch, done = std::move(done)](const Error* error) {
      context->SetStatus(error ? attributes_.ToStatus(*error) : GiveResults(context, batch));
      const AsTensorFlowThread arithmetic;
      done();
    });
  }

 private:
  absl::Status GiveResults(OpKernelContext* context, Batch& batch) const {
    const auto started = std::static_pointer_cast<Started>(batch.TakeResult(attributes_.index));
    if (!started || static_cast<int>(started->outputs.size()) != CountResults(context))
      return attributes_.ToStatus(Batch::NotStarted());
    if (started->cancellation)
      context->cancellation_manager()->TryDeregisterCallback(*started->cancellation);
    for (int i = 0; i < CountResults(context); ++i) context->set_output(i, started->outputs[i]);
    return absl::OkStatus();
  }

  Attributes attributes_;
};

REGISTER_COLLECTIVE_KERNELS(StartAllReduce, );
REGISTER_COLLECTIVE_KERNELS(StartReduceScatterPack, );
REGISTER_COLLECTIVE_KERNELS(StartAllGather, );
REGISTER_COLLECTIVE_KERNELS(Await, );

}  // namespace
}  // namespace collective
