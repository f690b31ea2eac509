#include "native/core/live_ranks.h"
#include "native/tensorflow/collective_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace collective {
namespace {

using tensorflow::OpKernelConstruction;
using tensorflow::Tensor;

// Hands a call to the replica's queue and returns, so that no TensorFlow thread sleeps on a peer.
class CollectiveKernel : public tensorflow::AsyncOpKernel {
 public:
  using Context = tensorflow::OpKernelContext;

  explicit CollectiveKernel(OpKernelConstruction* construction) : AsyncOpKernel(construction) {
    OP_REQUIRES_OK(construction, attributes_.Read(*construction));
  }

  void ComputeAsync(Context* context, DoneCallback done) final {
    const auto queue = CallQueue::Find(attributes_.queue_key);
    OP_REQUIRES_ASYNC(context, queue, attributes_.Closed(), done);
    CallQueue::Task task = BeginTask(context, attributes_);
    task.may_hurry = may_hurry_;
    if (auto* manager = context->cancellation_manager()) {
      task.options.cancelled = [manager] {
        return manager->IsCancelled() || manager->IsCancelling();
      };
    }
    task.run = Prepare(context, task.options);
    OrderAfterProducers(context, queue->communicator(), task.options);
    task.done = [this, context, done = std::move(done)](const Error* error) {
      if (error) context->SetStatus(attributes_.ToStatus(*error));
      const AsTensorFlowThread arithmetic;
      done();
    };
    queue->Submit(std::move(task));
  }

 protected:
  // Returns what the queue's thread will run. What is wrong with the inputs goes into
  // `options.problem`, for all ranks to hear of.
  virtual RunCall Prepare(Context* context, CallOptions& options) = 0;

  Attributes attributes_;
  bool may_hurry_ = true;
};

// A kernel whose operands are tensors of one dtype.
class TensorKernel : public CollectiveKernel {
 public:
  using CollectiveKernel::CollectiveKernel;

 protected:
  static void* Allocate(Context* context, int index, const Shape& shape) {
    Tensor* output;
    const absl::Status status = context->allocate_output(index, ToTensorShape(shape), &output);
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
    return output->data();
  }

  static Allocator FirstOutput(Context* context) {
    return [context](const Shape& shape) { return Allocate(context, 0, shape); };
  }

  static void OutputSizes(Context* context, const Sizes& sizes) {
    void* output = Allocate(context, 1, {static_cast<int64_t>(sizes.size())});
    std::copy(sizes.begin(), sizes.end(), static_cast<int64_t*>(output));
  }

  static Sizes Splits(Context* context) {
    const auto splits = context->input(kFirstTensor + 1).flat<int64_t>();
    return Sizes(splits.data(), splits.data() + splits.size());
  }
};

class AllReduceKernel final : public TensorKernel {
 public:
  using TensorKernel::TensorKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    std::vector<Operand> pack;
    for (int i = 0; i < CountResults(context); ++i) {
      pack.push_back(InputAndOutput(context, i, options));
    }
    return [this, pack = std::move(pack)](Communicator& communicator, const CallOptions& options) {
      communicator.AllReduce(attributes_.dtype, pack, attributes_.op, options);
    };
  }
};

class BroadcastKernel final : public TensorKernel {
 public:
  using TensorKernel::TensorKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    return [this, tensor = InputAndOutput(context, 0, options)](Communicator& communicator,
                                                                const CallOptions& options) {
      communicator.Broadcast(attributes_.dtype, tensor, attributes_.root, options);
    };
  }
};

class AllGatherKernel final : public TensorKernel {
 public:
  using TensorKernel::TensorKernel;

  RunCall Prepare(Context* context, CallOptions&) override {
    return [this, context](Communicator& communicator, const CallOptions& options) {
      OutputSizes(context, communicator.AllGather(attributes_.dtype, Input(context),
                                                  attributes_.axis, FirstOutput(context), options));
    };
  }
};

class AllToAllKernel final : public TensorKernel {
 public:
  using TensorKernel::TensorKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    const auto problem = context->input(kFirstTensor + 2).flat<tensorflow::tstring>();
    if (problem.size() && !problem(0).empty()) options.problem = problem(0);
    return [this, context](Communicator& communicator, const CallOptions& options) {
      OutputSizes(context, communicator.AllToAll(attributes_.dtype, Input(context), Splits(context),
                                                 FirstOutput(context), options));
    };
  }
};

class ReduceScatterKernel final : public TensorKernel {
 public:
  using TensorKernel::TensorKernel;

  RunCall Prepare(Context* context, CallOptions&) override {
    return [this, context](Communicator& communicator, const CallOptions& options) {
      communicator.ReduceScatter(attributes_.dtype, Input(context), Splits(context), attributes_.op,
                                 FirstOutput(context), options);
    };
  }
};

template <Operation kOperation>
class ShardsKernel final : public CollectiveKernel {
 public:
  using CollectiveKernel::CollectiveKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    return [this, pack = InputsAndShapedOutputs(context, attributes_, options)](
               Communicator& communicator, const CallOptions& options) {
      attributes_.MoveShards(kOperation, pack, communicator, options);
    };
  }
};

using ReduceScatterPackKernel = ShardsKernel<Operation::kReduceScatter>;
using AllGatherPackKernel = ShardsKernel<Operation::kAllGatherPack>;

// A new buffer for each weight at each step would leave holes in the C library's heap.
class AllGatherIntoVariablesKernel final : public CollectiveKernel {
 public:
  using CollectiveKernel::CollectiveKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    const int count = attributes_.shapes.size();
    const auto targets = std::make_shared<std::vector<Target>>(count);
    std::vector<Operand> pack;
    for (int i = 0; i < count; ++i) {
      const absl::Status status = Find(context, i, (*targets)[i]);
      if (!status.ok()) options.problem = status.message();
      pack.emplace_back(Input(context, i)).output = (*targets)[i].buffer.data();
    }
    return [this, targets, pack = std::move(pack)](Communicator& communicator,
                                                   const CallOptions& options) {
      attributes_.MoveShards(Operation::kAllGatherPack, pack, communicator, options);
      for (Target& target : *targets) {
        const tensorflow::mutex_lock lock(*target.variable->mu());
        *target.variable->tensor() = std::move(target.buffer);
      }
    };
  }

 private:
  struct Target {
    tensorflow::core::RefCountPtr<tensorflow::Var> variable;
    Tensor buffer;  // The variable's own, unless an earlier read still shares that.
  };

  absl::Status Find(Context* context, int index, Target& target) const {
    const int handle = kFirstTensor + attributes_.shapes.size() + index;
    TF_RETURN_IF_ERROR(LookupResource(context, HandleFromInput(context, handle), &target.variable));
    const tensorflow::mutex_lock lock(*target.variable->mu());
    const Tensor& value = *target.variable->tensor();
    if (value.shape() != attributes_.shapes[index] ||
        value.dtype() != context->input_dtype(kFirstTensor)) {
      return absl::InvalidArgumentError("a variable has another shape or dtype than its shards");
    }
    if (!value.RefCountIsOne())
      return context->allocate_temp(value.dtype(), value.shape(), &target.buffer);
    target.buffer = value;
    return absl::OkStatus();
  }
};

class ExchangeKernel final : public CollectiveKernel {
 public:
  using CollectiveKernel::CollectiveKernel;

  RunCall Prepare(Context* context, CallOptions& options) override {
    const Tensor& message = context->input(kFirstTensor);
    std::string bytes;
    if (message.dims() == 0) {
      bytes = message.scalar<tensorflow::tstring>()();
    } else {
      options.problem = "the message must be one string";
    }
    return [context, bytes = std::move(bytes)](Communicator& communicator,
                                               const CallOptions& options) {
      const std::vector<std::string> all = communicator.Exchange(bytes, options);
      Tensor* output;
      OP_REQUIRES_OK(context, context->allocate_output(0, {communicator.size()}, &output));
      std::copy(all.begin(), all.end(), output->flat<tensorflow::tstring>().data());
    };
  }
};

class TradeKernel final : public CollectiveKernel {
 public:
  using CollectiveKernel::CollectiveKernel;

  RunCall Prepare(Context* context, CallOptions&) override {
    return [context](Communicator& communicator, const CallOptions& options) {
      const auto sent = context->input(kFirstTensor).flat<tensorflow::tstring>();
      const std::vector<std::string> received =
          communicator.Trade({sent.data(), sent.data() + sent.size()}, options);
      Tensor* output;
      OP_REQUIRES_OK(context, context->allocate_output(0, {communicator.size()}, &output));
      std::copy(received.begin(), received.end(), output->flat<tensorflow::tstring>().data());
    };
  }
};

class JoinKernel final : public CollectiveKernel {
 public:
  explicit JoinKernel(OpKernelConstruction* construction) : CollectiveKernel(construction) {
    may_hurry_ = false;
  }

  RunCall Prepare(Context* context, CallOptions&) override {
    return [context](Communicator& communicator, const CallOptions& options) {
      context->set_output(0, Tensor(communicator.Join(options)));
    };
  }
};

class LiveRankKernel final : public tensorflow::OpKernel {
 public:
  explicit LiveRankKernel(OpKernelConstruction* construction) : OpKernel(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("key", &key_));
    OP_REQUIRES_OK(construction, construction->GetAttr("if_missing", &if_missing_));
  }

  void Compute(tensorflow::OpKernelContext* context) override {
    const std::optional<int> value = FindLiveRank(key_);
    OP_REQUIRES(context, value, absl::FailedPreconditionError(ValidUtf8(if_missing_)));
    context->set_output(0, Tensor(*value));
  }

 private:
  std::string key_, if_missing_;
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyLiveRank").Device(tensorflow::DEVICE_CPU),
                        LiveRankKernel);
REGISTER_KERNEL_BUILDER(
    Name("CollectiveStrategyLiveRank").Device(tensorflow::DEVICE_GPU).HostMemory("value"),
    LiveRankKernel);

REGISTER_KERNEL_BUILDER(
    Name("CollectiveStrategyAllGatherIntoVariables").Device(tensorflow::DEVICE_CPU),
    AllGatherIntoVariablesKernel);

REGISTER_COLLECTIVE_KERNELS(AllReduce, );
REGISTER_COLLECTIVE_KERNELS(Broadcast, );
REGISTER_COLLECTIVE_KERNELS(AllGather, .HostMemory("sizes"));
REGISTER_COLLECTIVE_KERNELS(AllToAll,
                            .HostMemory("splits").HostMemory("problem").HostMemory("sizes"));
REGISTER_COLLECTIVE_KERNELS(ReduceScatter, .HostMemory("splits"));
REGISTER_COLLECTIVE_KERNELS(ReduceScatterPack, );
REGISTER_COLLECTIVE_KERNELS(AllGatherPack, );
REGISTER_COLLECTIVE_KERNELS(Exchange, .HostMemory("message").HostMemory("messages"));
REGISTER_COLLECTIVE_KERNELS(Trade, .HostMemory("sent").HostMemory("received"));
REGISTER_COLLECTIVE_KERNELS(Join, .HostMemory("last"));

}  // namespace
}  // namespace collective
