// The collectives inside a computation that XLA compiles, as custom calls.
//
// XLA orders calls only by their data. So each takes the value of the token variable and returns
// its next one, and XLA carries that through loops, conditions and functions like any variable.
// No rewrite can lose that order, so these calls have no site.

#include <deque>
#include <future>
#include <mutex>

#include "native/core/batch.h"
#include "native/core/failure_report.h"
#include "native/tensorflow/attributes.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "xla/ffi/api/ffi.h"
#include "xla/hlo/builder/xla_builder.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // Every TensorFlow wheel exports it, unlike XLA_FFI_GetApi.
}

namespace collective {
namespace {

namespace ffi = xla::ffi;
using tensorflow::XlaOpKernelContext;

constexpr char kTarget[] = "collective_strategy_call";

// How much of a call an op makes.
enum class Part { kWhole, kStart, kAwait };

// A call as it was compiled. The computation holds its number.
struct CompiledCall {
  Operation operation;
  Part part;
  Attributes attributes;
  std::string lane;
  Sizes splits;
};

class CompiledCalls {
 public:
  static int64_t Add(CompiledCall call) {
    const std::lock_guard lock(Get().mutex_);
    Get().calls_.push_back(std::move(call));
    return Get().calls_.size() - 1;
  }

  static const CompiledCall& At(int64_t number) {
    const std::lock_guard lock(Get().mutex_);
    return Get().calls_.at(number);
  }

 private:
  static CompiledCalls& Get() {
    static auto* all = new CompiledCalls;  // Never destroyed: threads may outlive main().
    return *all;
  }

  std::mutex mutex_;
  std::deque<CompiledCall> calls_;
};

void Run(const CompiledCall& call, const std::vector<Operand>& operands, const Shape& result_shape,
         Communicator& communicator, const CallOptions& options) {
  const Attributes& given = call.attributes;
  if (!given.shapes.empty())
    return given.MoveShards(call.operation, operands, communicator, options);
  const Allocator output = [&](const Shape& shape) {
    if (shape != result_shape) throw std::runtime_error("XLA compiled it for another group size");
    return operands[0].output;
  };
  const Operand tensor{operands[0].input, nullptr, operands[0].shape};
  switch (call.operation) {
    case Operation::kAllReduce:
      return communicator.AllReduce(given.dtype, operands, given.op, options);
    case Operation::kBroadcast:
      return communicator.Broadcast(given.dtype, operands[0], given.root, options);
    case Operation::kAllGather:
      return void(communicator.AllGather(given.dtype, tensor, given.axis, output, options));
    case Operation::kAllToAll:
      return void(communicator.AllToAll(given.dtype, tensor, call.splits, output, options));
    default:
      return communicator.ReduceScatter(given.dtype, tensor, call.splits, given.op, output,
                                        options);
  }
}

Shape ShapeOf(const ffi::AnyBuffer& buffer) {
  return Shape(buffer.dimensions().begin(), buffer.dimensions().end());
}

// XLA drops a status's payload, so the report is also kept for Python to take.
absl::Status Report(const Attributes& given, const Error& error) {
  KeepCompiledFailure(FailureReport(given.queue_key, error));
  return given.ToStatus(error);
}

ffi::Error ToFfi(const CompiledCall& call, const Error& error) {
  const absl::Status status = Report(call.attributes, error);
  return ffi::Error(static_cast<ffi::ErrorCode>(status.code()), std::string(status.message()));
}

// The first argument and the first result are the token.
std::vector<Operand> OperandsOf(ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  std::vector<Operand> operands;
  for (size_t i = 1; i < inputs.size(); ++i) {
    const ffi::AnyBuffer input = *inputs.get<ffi::AnyBuffer>(i);
    operands.push_back(
        {input.untyped_data(), (*outputs.get<ffi::AnyBuffer>(i))->untyped_data(), ShapeOf(input)});
  }
  return operands;
}

// `stream` is set on a GPU.
CallQueue::Task MakeTask(const CompiledCall& call, const Communicator& communicator,
                         ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                         std::optional<void*> stream) {
  CallQueue::Task task{call.lane, call.attributes.options, nullptr, nullptr};
  if (stream) {
    communicator.OrderAfter(*stream, task.options);
  } else if (communicator.gpu()) {
    task.options.problem = "it was compiled for the host, but NCCL needs tensors on the GPU";
  }
  task.run = [&call, operands = OperandsOf(inputs, outputs),
              shape = ShapeOf(**outputs.get<ffi::AnyBuffer>(1))](Communicator& communicator,
                                                                 const CallOptions& options) {
    Run(call, operands, shape, communicator, options);
  };
  return task;
}

ffi::Error Outcome(const CompiledCall& call, const Error* error) {
  return error ? ToFfi(call, *error) : ffi::Error::Success();
}

// It may be called on a thread of the pool that computes, which must not wait for a peer.
ffi::Future CallOnHost(int64_t number, ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  const CompiledCall& call = CompiledCalls::At(number);
  ffi::Promise promise;
  ffi::Future future(promise);
  const auto queue = CallQueue::Find(call.attributes.queue_key);
  if (!queue) {
    promise.SetError(ToFfi(call, CallQueue::Closed()));
  } else if (call.part == Part::kAwait) {
    promise.SetAvailable();  // On the host, the start has made the whole call.
  } else {
    CallQueue::Task task = MakeTask(call, queue->communicator(), inputs, outputs, std::nullopt);
    task.done = [&call, promise](const Error* error) mutable {
      const AsTensorFlowThread arithmetic;
      error ? promise.SetError(Outcome(call, error)) : promise.SetAvailable();
    };
    queue->Submit(std::move(task));
  }
  return future;
}

// Blocks until `request` calls back. The queue ends every task, by its deadline at the latest.
ffi::Error BlockOn(const CompiledCall& call,
                   const std::function<void(std::function<void(const Error*)>)>& request) {
  const auto result = std::make_shared<std::promise<ffi::Error>>();
  std::future<ffi::Error> future = result->get_future();
  request([&call, result](const Error* error) { result->set_value(Outcome(call, error)); });
  return future.get();
}

using Addresses = std::vector<void*>;

Addresses AddressesOf(ffi::RemainingRets outputs) {
  Addresses addresses;
  for (size_t i = 1; i < outputs.size(); ++i)
    addresses.push_back((*outputs.get<ffi::AnyBuffer>(i))->untyped_data());
  return addresses;
}

ffi::Error AwaitOnGpu(const CompiledCall& call, Batch& batch, ffi::RemainingRets outputs) {
  const ffi::Error outcome = BlockOn(call, [&](auto done) { batch.WhenDone(std::move(done)); });
  if (outcome.failure()) return outcome;
  const auto written = std::static_pointer_cast<Addresses>(batch.TakeResult(call.attributes.index));
  if (!written || *written == AddressesOf(outputs)) return outcome;
  return ToFfi(call, Error(ErrorKind::kSystem,
                           "XLA moved a tensor while NCCL was reducing it. Turn jit_compile off."));
}

// XLA launches the next kernels when this returns. Unless it only starts a call, NCCL's stream has
// finished by then.
ffi::Error CallOnGpu(void* stream, int64_t number, ffi::RemainingArgs inputs,
                     ffi::RemainingRets outputs) {
  const CompiledCall& call = CompiledCalls::At(number);
  const Attributes& given = call.attributes;
  const auto queue = CallQueue::Find(given.queue_key);
  if (!queue) return ToFfi(call, CallQueue::Closed());
  const auto make_task = [&] {
    return MakeTask(call, queue->communicator(), inputs, outputs, stream);
  };
  if (call.part == Part::kWhole) {
    return BlockOn(call, [&](auto done) {
      CallQueue::Task task = make_task();
      task.done = std::move(done);
      queue->Submit(std::move(task));
    });
  }
  const bool opens = call.part == Part::kStart && given.index == 0;
  const auto batch = (opens ? Batch::Open : Batch::Find)(given.queue_key, call.lane);
  if (!batch) return ToFfi(call, Batch::NotStarted());
  if (call.part == Part::kAwait) return AwaitOnGpu(call, *batch, outputs);
  CallQueue::Task task = make_task();
  if (call.operation == Operation::kAllReduce) {
    batch->Start(*queue, std::move(task), std::make_shared<Addresses>(AddressesOf(outputs)));
    return ffi::Error::Success();
  }
  // An all-gather's input is not its output, so XLA reuses that memory as soon as this returns.
  task.options.deferred = false;
  batch->Start(*queue, std::move(task), nullptr);
  return BlockOn(call, [&](auto done) { batch->WhenDone(std::move(done)); });
}

XLA_FFI_DEFINE_HANDLER(kOnHost, CallOnHost,
                       ffi::Ffi::Bind().Attr<int64_t>("number").RemainingArgs().RemainingRets());
XLA_FFI_DEFINE_HANDLER(kOnGpu, CallOnGpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Attr<int64_t>("number")
                           .RemainingArgs()
                           .RemainingRets());
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kTarget, "Host", kOnHost);
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), kTarget, "CUDA", kOnGpu);

xla::XlaOp EmptyPath(XlaOpKernelContext* context) {
  return xla::ConstantR1<int32_t>(context->builder(), absl::Span<const int32_t>());
}

template <Operation kOperation, Part kPart = Part::kWhole>
class Compiler final : public tensorflow::XlaOpKernel {
 public:
  explicit Compiler(tensorflow::OpKernelConstruction* construction) : XlaOpKernel(construction) {
    OP_REQUIRES_OK(construction, attributes_.Read(*construction));
  }

  void Compile(XlaOpKernelContext* context) override { OP_REQUIRES_OK(context, Emit(context)); }

 private:
  static constexpr bool kInPlace =
      kOperation == Operation::kAllReduce || kOperation == Operation::kBroadcast;
  // So that all the work which does not need the results comes between.
  static constexpr auto kSchedule = kPart == Part::kStart   ? xla::SCHEDULE_EARLIEST
                                    : kPart == Part::kAwait ? xla::SCHEDULE_LATEST
                                                            : xla::SCHEDULE_NONE;

  absl::Status Emit(XlaOpKernelContext* context) {
    CompiledCall call{kOperation, kPart, attributes_, "", {}};
    xla::Literal lane;
    TF_RETURN_IF_ERROR(context->ConstantInput(1, &lane));
    call.lane.assign(static_cast<const char*>(lane.untyped_data()), lane.size_bytes());

    std::vector<xla::XlaOp> operands(1);
    TF_RETURN_IF_ERROR(context->ReadVariableInput(0, tensorflow::DT_FLOAT, nullptr, &operands[0]));
    const bool has_shards = !attributes_.shapes.empty();
    const int done = context->num_outputs() - 1, num_tensors = kInPlace || has_shards ? done : 1;
    for (int i = 0; i < num_tensors; ++i) operands.push_back(context->Input(kFirstTensor + i));
    std::vector<xla::Shape> shapes;
    std::vector<std::pair<xla::ShapeIndex, std::pair<int64_t, xla::ShapeIndex>>> aliases;
    const xla::ShapeIndex whole(absl::Span<const int64_t>{});
    for (const xla::XlaOp& operand : operands) {
      TF_ASSIGN_OR_RETURN(xla::Shape shape, context->builder()->GetShape(operand));
      if (!shape.is_static()) {
        return absl::InvalidArgumentError(
            "XLA cannot compile a collective on a tensor whose size is known only at run time. "
            "Make it outside the function that has jit_compile=True.");
      }
      const int64_t index = shapes.size();
      if (index == 0 || kInPlace)
        aliases.emplace_back(xla::ShapeIndex{index}, std::pair(index, whole));
      xla::LayoutUtil::SetToDefaultLayout(&shapes.emplace_back(shape));
    }
    std::vector<xla::Shape> results = shapes;
    for (int i = 0; has_shards && i < num_tensors; ++i) {
      xla::Shape& result = results[i + 1];
      result = xla::ShapeUtil::MakeShape(result.element_type(), attributes_.shapes[i].dim_sizes());
    }
    if (!kInPlace && !has_shards) TF_RETURN_IF_ERROR(Resize(context, call, results[1]));

    const xla::XlaOp tuple = xla::CustomCallWithLayout(
        context->builder(), kTarget, operands, xla::ShapeUtil::MakeTupleShape(results), shapes,
        Concat("{number = ", CompiledCalls::Add(std::move(call)), " : i64}"),
        /*has_side_effect=*/true, aliases, nullptr, kSchedule,
        xla::CustomCallApiVersion::API_VERSION_TYPED_FFI);
    for (int i = 0; i < num_tensors; ++i) context->SetOutput(i, xla::GetTupleElement(tuple, i + 1));
    context->SetOutput(done, EmptyPath(context));
    return context->AssignVariable(0, tensorflow::DT_FLOAT, xla::GetTupleElement(tuple, 0));
  }

  // Works out the result's shape, which XLA must know now, from this rank's arguments alone.
  absl::Status Resize(XlaOpKernelContext* context, CompiledCall& call, xla::Shape& shape) {
    const auto queue = CallQueue::Find(attributes_.queue_key);
    if (!queue) return Report(attributes_, CallQueue::Closed());
    const int rank = queue->communicator().rank(), size = queue->communicator().size();
    const int dimensions = shape.dimensions().size();
    const int axis = attributes_.axis + (attributes_.axis < 0 ? dimensions : 0);
    if (axis < 0 || axis >= dimensions) {
      return absl::InvalidArgumentError(
          Concat(shape.ToString(), " has no axis ", attributes_.axis));
    }
    const int64_t length = shape.dimensions(axis);
    if (kOperation != Operation::kAllGather) {
      TF_RETURN_IF_ERROR(context->ConstantInputAsIntVector(kFirstTensor + 1, &call.splits));
      if (call.splits.empty()) call.splits = SplitEvenly(length, size);
    }
    if (kOperation == Operation::kReduceScatter) {
      // Bad splits are left to the call, which reports them to every rank.
      const bool valid = static_cast<int>(call.splits.size()) == size && call.splits[rank] >= 0;
      shape.set_dimensions(0, valid ? call.splits[rank] : 0);
      return absl::OkStatus();
    }
    const int64_t each = kOperation == Operation::kAllGather ? length : length / size;
    CallOptions& options = call.attributes.options;
    // The ranks compare labels, so that other lengths are a mismatch before any data moves.
    options.label += Concat(" under XLA, which needs one length on all replicas: ", length);
    if (kOperation == Operation::kAllToAll && call.splits != Sizes(size, each)) {
      options.problem = "under XLA, an all-to-all must send every replica the same number of rows";
    }
    shape.set_dimensions(axis, each * size);
    if (kPart == Part::kWhole)
      context->SetOutput(1, xla::ConstantR1<int64_t>(context->builder(), Sizes(size, each)));
    return absl::OkStatus();
  }

  Attributes attributes_;
};

// For a function that was traced before it was known that XLA would compile it.
class TurnCompiler final : public tensorflow::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;

  void Compile(XlaOpKernelContext* context) override { context->SetOutput(0, EmptyPath(context)); }
};

// TensorFlow turns XLA registrations into kernels once, which may have been before this library was
// loaded. So the kernels are registered directly too, with a priority in case it was not.
#define REGISTER_COMPILER(name, constants, Kernel)                                                 \
  REGISTER_XLA_OP(Name("CollectiveStrategy" name).CompilationOnly() constants, Kernel);            \
  REGISTER_KERNEL_BUILDER(                                                                         \
      Name("CollectiveStrategy" name).Device(tensorflow::DEVICE_CPU_XLA_JIT).Priority(1), Kernel); \
  REGISTER_KERNEL_BUILDER(                                                                         \
      Name("CollectiveStrategy" name).Device(tensorflow::DEVICE_GPU_XLA_JIT).Priority(1), Kernel)
#define LANE .CompileTimeConstantInput("lane")
#define LANE_AND_SPLITS LANE.CompileTimeConstantInput("splits")

using StartAllReduceCompiler = Compiler<Operation::kAllReduce, Part::kStart>;
using StartAllGatherCompiler = Compiler<Operation::kAllGather, Part::kStart>;
using AwaitCompiler = Compiler<Operation::kAllReduce, Part::kAwait>;  // In place, like a reduction.

REGISTER_COMPILER("AllReduce", LANE, Compiler<Operation::kAllReduce>);
REGISTER_COMPILER("Broadcast", LANE, Compiler<Operation::kBroadcast>);
REGISTER_COMPILER("AllGather", LANE, Compiler<Operation::kAllGather>);
REGISTER_COMPILER("AllToAll", LANE_AND_SPLITS, Compiler<Operation::kAllToAll>);
REGISTER_COMPILER("ReduceScatter", LANE_AND_SPLITS, Compiler<Operation::kReduceScatter>);
REGISTER_COMPILER("ReduceScatterPack", LANE, Compiler<Operation::kReduceScatter>);
REGISTER_COMPILER("AllGatherPack", LANE, Compiler<Operation::kAllGatherPack>);
REGISTER_COMPILER("StartAllReduce", LANE, StartAllReduceCompiler);
REGISTER_COMPILER("StartAllGather", LANE, StartAllGatherCompiler);
REGISTER_COMPILER("Await", LANE, AwaitCompiler);
REGISTER_COMPILER("Turn", , TurnCompiler);

}  // namespace
}  // namespace collective
