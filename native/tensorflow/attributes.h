#pragma once

#include <string>

#include "native/core/call_queue.h"
#include "native/tensorflow/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"

namespace collective {

inline constexpr int kFirstTensor = 3;  // After the token, the lane and the path.

// Gives a thread TensorFlow's rounding for a scope. Completing a call may run the rest of the step,
// which must round alike on every replica, whether the thread is the queue's or TensorFlow's.
using AsTensorFlowThread = tsl::port::ScopedFlushDenormal;

// What a collective's op says about its call, for its kernel and its XLA form alike.
struct Attributes {
  int64_t queue_key = 0;
  CallOptions options;
  DType dtype = DType::kUInt8;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  int axis = 0;
  int place = 0;   // In its graph; the last number of its site.
  int index = -1;  // In a batch.
  // Of a pack of shards: each rank's elements of each tensor, and the outputs' shapes.
  Sizes counts;
  std::vector<tensorflow::TensorShape> shapes;

  absl::Status Read(const tensorflow::OpKernelConstruction& node) {
    float timeout_seconds;
    std::string reduction = "sum";
    TF_RETURN_IF_ERROR(node.GetAttr("queue", &queue_key));
    TF_RETURN_IF_ERROR(node.GetAttr("place", &place));
    TF_RETURN_IF_ERROR(node.GetAttr("label", &options.label));
    TF_RETURN_IF_ERROR(node.GetAttr("given_name", &options.name));
    TF_RETURN_IF_ERROR(node.GetAttr("timeout_seconds", &timeout_seconds));
    if (node.HasAttr("root")) TF_RETURN_IF_ERROR(node.GetAttr("root", &root));
    if (node.HasAttr("axis")) TF_RETURN_IF_ERROR(node.GetAttr("axis", &axis));
    if (node.HasAttr("counts")) TF_RETURN_IF_ERROR(node.GetAttr("counts", &counts));
    if (node.HasAttr("shapes")) TF_RETURN_IF_ERROR(node.GetAttr("shapes", &shapes));
    if (node.HasAttr("index")) TF_RETURN_IF_ERROR(node.GetAttr("index", &index));
    if (node.HasAttr("deferred")) TF_RETURN_IF_ERROR(node.GetAttr("deferred", &options.deferred));
    if (node.HasAttr("reduction")) TF_RETURN_IF_ERROR(node.GetAttr("reduction", &reduction));
    options.timeout_seconds = timeout_seconds;
    if (!node.HasAttr("T")) return absl::OkStatus();

    const std::string type = NumpyName(node.input_type(kFirstTensor));
    if (!FindDType(type)) options.problem = UnsupportedDType(type);
    if (!FindReduceOp(reduction)) options.problem = UnsupportedReduceOp(reduction);
    dtype = FindDType(type).value_or(dtype);
    op = FindReduceOp(reduction).value_or(op);
    return absl::OkStatus();
  }

  // Makes the call of an op on a pack of shards. The operands have their inputs' shapes.
  void MoveShards(Operation operation, std::vector<Operand> pack, Communicator& communicator,
                  CallOptions options) const {
    const bool gathers = operation == Operation::kAllGatherPack;
    const size_t size = communicator.size();
    for (size_t i = 0; i < pack.size(); ++i) {
      int64_t own = CountElements(pack[i].shape), whole = shapes[i].num_elements();
      if (!gathers) std::swap(own, whole);
      if (counts.size() != pack.size() * size || counts[i * size + communicator.rank()] != own)
        options.problem = "its shards were cut for another group, or another shape";
      pack[i].shape = {whole};
    }
    gathers ? communicator.AllGatherPack(dtype, std::move(pack), counts, options)
            : communicator.ReduceScatterPack(dtype, std::move(pack), counts, op, options);
  }

  absl::Status ToStatus(const Error& error) const { return collective::ToStatus(queue_key, error); }
  absl::Status Closed() const { return ToStatus(CallQueue::Closed()); }

 private:
  static std::string NumpyName(tensorflow::DataType type) {
    if (type == tensorflow::DT_HALF) return "float16";
    if (type == tensorflow::DT_FLOAT) return "float32";
    if (type == tensorflow::DT_DOUBLE) return "float64";
    return tensorflow::DataTypeString(type);
  }
};

}  // namespace collective
