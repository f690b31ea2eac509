#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace collective {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

constexpr int kFirstTensor = 3;

// The shape of `done` is left unknown, so that no rewrite can put a constant in its place.
template <absl::Status (*kOfResults)(InferenceContext*)>
absl::Status AndDone(InferenceContext* context) {
  context->set_output(context->num_outputs() - 1, context->Vector(context->UnknownDim()));
  return kOfResults(context);
}

absl::Status SameShapes(InferenceContext* context) {
  for (int i = 0; i < context->num_outputs() - 1; ++i) {
    context->set_output(i, context->input(kFirstTensor + i));
  }
  return absl::OkStatus();
}

absl::Status OneForEachReplica(InferenceContext* context, int output) {
  int64_t group_size;
  TF_RETURN_IF_ERROR(context->GetAttr("group_size", &group_size));
  context->set_output(output, context->Vector(group_size));
  return absl::OkStatus();
}

// A bad axis is left to the kernel, which reports it to every rank and not just this one.
absl::Status UnknownAlong(InferenceContext* context, int64_t axis) {
  ShapeHandle shape = context->input(kFirstTensor);
  const int rank = context->Rank(shape);
  if (!context->RankKnown(shape) || axis < -rank || axis >= rank) {
    shape = context->UnknownShape();
  } else {
    TF_RETURN_IF_ERROR(context->ReplaceDim(shape, axis, context->UnknownDim(), &shape));
  }
  context->set_output(0, shape);
  return context->num_outputs() > 2 ? OneForEachReplica(context, 1) : absl::OkStatus();
}

absl::Status UnknownRows(InferenceContext* context) { return UnknownAlong(context, 0); }

absl::Status UnknownAlongAxis(InferenceContext* context) {
  int64_t axis;
  TF_RETURN_IF_ERROR(context->GetAttr("axis", &axis));
  return UnknownAlong(context, axis);
}

absl::Status GivenShapes(InferenceContext* context) {
  std::vector<tensorflow::TensorShape> shapes;
  TF_RETURN_IF_ERROR(context->GetAttr("shapes", &shapes));
  if (static_cast<int>(shapes.size()) != context->num_outputs() - 1)
    return absl::InvalidArgumentError("There must be one of `shapes` for each tensor");
  for (size_t i = 0; i < shapes.size(); ++i) {
    ShapeHandle shape;
    TF_RETURN_IF_ERROR(context->MakeShapeFromTensorShape(shapes[i], &shape));
    context->set_output(i, shape);
  }
  return absl::OkStatus();
}

absl::Status Messages(InferenceContext* context) { return OneForEachReplica(context, 0); }

// `token`, `path`, `place` and `done` keep the ops in order; see cross_device/sites.py. `lane` is
// the name of the sequence that the call belongs to, as bytes because XLA has no strings, and
// `queue` is the key of the replica's CallQueue. Any dtype is accepted, so that an unsupported one
// is reported to every rank. `group_size` is -1 if it may change.
#define REGISTER_COLLECTIVE(name, shapes, arguments)        \
  REGISTER_OP("CollectiveStrategy" name)                    \
      .Input("token: resource")                             \
      .Input("lane: uint8")                                 \
      .Input("path: int32") arguments.Output("done: int32") \
      .Attr("place: int = 0")                               \
      .Attr("queue: int")                                   \
      .Attr("group_size: int")                              \
      .Attr("label: string = ''")                           \
      .Attr("given_name: string = ''")                      \
      .Attr("timeout_seconds: float = 0")                   \
      .SetIsDistributedCommunication()                      \
      .SetIsStateful()                                      \
      .SetShapeFn(AndDone<shapes>)

#define PACK(output) \
  .Input("tensors: N * T").Output(output ": N * T").Attr("N: int >= 1").Attr("T: type")
#define TENSOR(output) .Input("tensor: T").Output(output ": T").Attr("T: type")

REGISTER_COLLECTIVE("AllReduce", SameShapes, PACK("reduced")).Attr("reduction: string");

REGISTER_COLLECTIVE("Broadcast", SameShapes, TENSOR("copy")).Attr("root: int");

REGISTER_COLLECTIVE("AllGather", UnknownAlongAxis, TENSOR("gathered").Output("sizes: int64"))
    .Attr("axis: int");

// A `problem` that is not empty fails the call on every rank.
REGISTER_COLLECTIVE("AllToAll", UnknownRows, TENSOR("received").Output("sizes: int64"))
    .Input("splits: int64")
    .Input("problem: string");

REGISTER_COLLECTIVE("ReduceScatter", UnknownRows, TENSOR("reduced"))
    .Input("splits: int64")
    .Attr("reduction: string");

// In these, replica r has `counts[t * group_size + r]` elements of tensor t, and the outputs have
// the given `shapes`.
#define SHARDS .Attr("counts: list(int)").Attr("shapes: list(shape)")

REGISTER_COLLECTIVE("ReduceScatterPack", GivenShapes, PACK("shards") SHARDS);

REGISTER_COLLECTIVE("AllGatherPack", GivenShapes, PACK("gathered") SHARDS);

// Writes the gathered tensors straight to variables in host memory.
REGISTER_COLLECTIVE("AllGatherIntoVariables", SameShapes,
                    .Input("tensors: N * T").Input("variables: N * resource") SHARDS)
    .Attr("N: int >= 1")
    .Attr("T: type");

REGISTER_COLLECTIVE("Exchange", Messages, .Input("message: string").Output("messages: string"));

REGISTER_COLLECTIVE("Trade", Messages, .Input("sent: string").Output("received: string"));

REGISTER_COLLECTIVE("Join", tensorflow::shape_inference::ScalarShape, .Output("last: int32"));

// These start call number `index` of a batch, and return. All but the last are `deferred`. Their
// outputs mean nothing until they have passed through an Await with the same `index`.
REGISTER_COLLECTIVE("StartAllReduce", SameShapes, PACK("pending"))
    .Attr("reduction: string")
    .Attr("index: int >= 0")
    .Attr("deferred: bool");

REGISTER_COLLECTIVE("StartReduceScatterPack", GivenShapes, PACK("pending") SHARDS)
    .Attr("index: int >= 0")
    .Attr("deferred: bool");

REGISTER_COLLECTIVE("StartAllGather", UnknownAlongAxis, TENSOR("pending"))
    .Attr("axis: int")
    .Attr("index: int >= 0")
    .Attr("deferred: bool");

REGISTER_COLLECTIVE("Await", SameShapes, PACK("results")).Attr("index: int >= 0");

// Passes a path on, with `steps` added. An empty path stays empty, and `clear` empties any.
REGISTER_OP("CollectiveStrategyTurn")
    .Input("token: resource")
    .Input("path: int32")
    .Output("next_path: int32")
    .Attr("steps: list(int) = []")
    .Attr("clear: bool = false")
    .SetIsStateful()
    .SetShapeFn([](InferenceContext* context) {
      context->set_output(0, context->Vector(context->UnknownDim()));
      return absl::OkStatus();
    });

// Reads one of core/live_ranks.h's numbers. `if_missing` is the error's message if there is none.
REGISTER_OP("CollectiveStrategyLiveRank")
    .Output("value: int32")
    .Attr("key: string")
    .Attr("if_missing: string")
    .SetIsStateful()
    .SetShapeFn(tensorflow::shape_inference::ScalarShape);

// Holds the place of code that each replica traces later; see partition/deferred.py. It never runs,
// and so has no kernel.
REGISTER_OP("CollectiveStrategyDeferred")
    .Input("inputs: Tin")
    .Output("outputs: Tout")
    .Attr("Tin: list(type) >= 0")
    .Attr("Tout: list(type) >= 0")
    .Attr("key: int")
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

// Adds the number of the enclosing loop's iteration to the name of a lane.
REGISTER_OP("CollectiveStrategyLaneOfIteration")
    .Input("lane: uint8")
    .Output("own_lane: uint8")
    .SetIsStateful()
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

}  // namespace
}  // namespace collective
