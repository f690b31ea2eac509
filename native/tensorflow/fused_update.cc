// Runs a chain of element-wise ops, with its reads and writes of variables, in one pass over
// memory. partition/fusion.py finds the chains.
//
// Every operation is one that IEEE 754 rounds exactly, so all processors give the same bits.

#include <algorithm>
#include <cmath>
#include <mutex>

#include "native/core/error.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/util/work_sharder.h"

namespace collective {
namespace {

using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// So many elements go through all operations at a time. Their registers stay in the first cache.
constexpr int64_t kElementsABlock = 256;
constexpr int64_t kCyclesAnInstruction = kElementsABlock / 4;

enum class Arithmetic {
  kIdentity,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMaximum,
  kMinimum,
  kNeg,
  kAbs,
  kSign,
  kSquare,
  kSqrt,
  kRsqrt,
};

// TensorFlow's names of the ops, in the same order.
constexpr std::string_view kArithmeticNames[] = {"Identity", "AddV2",   "Sub",  "Mul", "RealDiv",
                                                 "Maximum",  "Minimum", "Neg",  "Abs", "Sign",
                                                 "Square",   "Sqrt",    "Rsqrt"};

// Its operands are registers. Those hold the variables, then the inputs, then each instruction's
// result. An operation with one operand ignores the second.
struct Instruction {
  Arithmetic arithmetic;
  int first, second;
};

template <typename T>
[[gnu::always_inline]] inline void Execute(Arithmetic arithmetic, const T* __restrict a,
                                           const T* __restrict b, T* __restrict to, int64_t count) {
#define COLLECTIVE_CASE(name, result)                     \
  case Arithmetic::name:                                  \
    for (int64_t i = 0; i < count; ++i) to[i] = (result); \
    return

  switch (arithmetic) {
    COLLECTIVE_CASE(kIdentity, a[i]);
    COLLECTIVE_CASE(kAdd, a[i] + b[i]);
    COLLECTIVE_CASE(kSub, a[i] - b[i]);
    COLLECTIVE_CASE(kMul, a[i] * b[i]);
    COLLECTIVE_CASE(kDiv, a[i] / b[i]);
    // As in TensorFlow, a NaN wins.
    COLLECTIVE_CASE(kMaximum, (a[i] > b[i]) | std::isnan(a[i]) ? a[i] : b[i]);
    COLLECTIVE_CASE(kMinimum, (a[i] < b[i]) | std::isnan(a[i]) ? a[i] : b[i]);
    COLLECTIVE_CASE(kNeg, -a[i]);
    COLLECTIVE_CASE(kAbs, std::abs(a[i]));
    COLLECTIVE_CASE(kSign, std::isnan(a[i]) ? a[i] : T((a[i] > 0) - (a[i] < 0)));
    COLLECTIVE_CASE(kSquare, a[i] * a[i]);
    COLLECTIVE_CASE(kSqrt, std::sqrt(a[i]));
    COLLECTIVE_CASE(kRsqrt, 1 / std::sqrt(a[i]));
  }
#undef COLLECTIVE_CASE
}

// One run of the op: its instructions, and the memory that they read and write.
template <typename T>
struct FusedPass {
  struct Source {
    const T* data;
    bool is_scalar;
  };
  struct Destination {
    T* data;  // It may be a source's.
    int from;
  };

  [[gnu::always_inline]] void Run(int64_t begin, int64_t end) const {
    std::vector<const T*> registers(sources.size() + instructions.size());
    const int64_t length = std::min(kElementsABlock, end - begin);
    Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic> scratch(length, registers.size());
    for (size_t r = 0; r < registers.size(); ++r) {
      registers[r] = &scratch(0, r);
      if (r < sources.size() && sources[r].is_scalar) scratch.col(r) = *sources[r].data;
    }
    for (int64_t start = begin; start < end; start += length) {
      const int64_t count = std::min(length, end - start);
      size_t r = 0;
      for (; r < sources.size(); ++r) {
        if (!sources[r].is_scalar) registers[r] = sources[r].data + start;
      }
      for (const auto& [arithmetic, first, second] : instructions)
        Execute(arithmetic, registers[first], registers[second], &scratch(0, r++), count);
      for (const auto& [data, from] : destinations)
        Execute(Arithmetic::kIdentity, registers[from], registers[from], data + start, count);
    }
  }

  void RunOnBaseline(int64_t begin, int64_t end) const { Run(begin, end); }
#if defined(__x86_64__)
  [[gnu::target("avx2")]] void RunOnAvx2(int64_t begin, int64_t end) const { Run(begin, end); }
#endif

  void operator()(int64_t begin, int64_t end) const {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return RunOnAvx2(begin, end);
#endif
    RunOnBaseline(begin, end);
  }

  const std::vector<Instruction>& instructions;
  std::vector<Source> sources;
  std::vector<Destination> destinations;
};

template <typename T>
class FusedUpdateKernel final : public tensorflow::OpKernel {
 public:
  explicit FusedUpdateKernel(tensorflow::OpKernelConstruction* node) : OpKernel(node) {
    OP_REQUIRES_OK(node, ReadProgram(*node));
  }

  void Compute(OpKernelContext* context) override { OP_REQUIRES_OK(context, Update(context)); }

 private:
  using Variable = tensorflow::core::RefCountPtr<tensorflow::Var>;

  absl::Status ReadProgram(const tensorflow::OpKernelConstruction& node) {
    std::vector<std::string> names;
    std::vector<int> operands;
    int num_variables;
    TF_RETURN_IF_ERROR(node.GetAttr("operations", &names));
    TF_RETURN_IF_ERROR(node.GetAttr("operands", &operands));
    TF_RETURN_IF_ERROR(node.GetAttr("stored", &stored_));
    TF_RETURN_IF_ERROR(node.GetAttr("results", &results_));
    TF_RETURN_IF_ERROR(node.GetAttr("shape", &shape_));
    TF_RETURN_IF_ERROR(node.GetAttr("V", &num_variables));
    bool valid = operands.size() == 2 * names.size() &&
                 static_cast<int>(stored_.size()) == num_variables &&
                 static_cast<int>(results_.size()) == num_outputs();
    int registers = num_inputs();
    for (size_t i = 0; valid && i < names.size(); ++i, ++registers) {
      const auto name =
          std::find(std::begin(kArithmeticNames), std::end(kArithmeticNames), names[i]);
      const int first = operands[2 * i], second = operands[2 * i + 1];
      valid = name != std::end(kArithmeticNames) && std::min(first, second) >= 0 &&
              std::max(first, second) < registers;
      instructions_.push_back({static_cast<Arithmetic>(name - kArithmeticNames), first, second});
    }
    // Only computed values are written out, because writing one may overwrite a source.
    const auto is_computed = [&](int r) { return r >= num_inputs() && r < registers; };
    for (int r : stored_) valid &= r == -1 || is_computed(r);
    for (int r : results_) valid &= is_computed(r);
    return valid ? absl::OkStatus() : absl::InvalidArgumentError("Its program is malformed");
  }

  absl::Status Update(OpKernelContext* context) {
    std::vector<Variable> variables(stored_.size());
    std::vector<tensorflow::mutex*> mutexes;
    for (size_t i = 0; i < variables.size(); ++i) {
      TF_RETURN_IF_ERROR(LookupResource(context, HandleFromInput(context, i), &variables[i]));
      mutexes.push_back(variables[i]->mu());
    }
    std::sort(mutexes.begin(), mutexes.end());
    if (std::adjacent_find(mutexes.begin(), mutexes.end()) != mutexes.end())
      return absl::InvalidArgumentError("It was given one variable twice");
    std::vector<std::unique_lock<tensorflow::mutex>> locks;
    for (tensorflow::mutex* mutex : mutexes) locks.emplace_back(*mutex);

    FusedPass<T> pass{instructions_, {}, {}};
    std::vector<Tensor> replacements(variables.size());
    for (int i = 0; i < num_inputs(); ++i) {
      const bool is_variable = i < static_cast<int>(variables.size());
      const Tensor& tensor = is_variable ? *variables[i]->tensor() : context->input(i);
      const bool is_scalar = !is_variable && tensor.dims() == 0;
      TF_RETURN_IF_ERROR(CheckSource(tensor, is_scalar));
      pass.sources.push_back({static_cast<const T*>(tensor.data()), is_scalar});
      if (!is_variable || stored_[i] < 0) continue;
      // An earlier read may still share the buffer, and must keep the old values.
      const bool is_shared = !tensor.RefCountIsOne() && shape_.num_elements() > 0;
      if (is_shared)
        TF_RETURN_IF_ERROR(context->allocate_temp(tensor.dtype(), shape_, &replacements[i]));
      const Tensor& written = is_shared ? replacements[i] : tensor;
      pass.destinations.push_back({static_cast<T*>(written.data()), stored_[i]});
    }
    TF_RETURN_IF_ERROR(AddOutputs(context, pass));

    const int64_t size = shape_.num_elements();
    const auto& pool = *context->device()->tensorflow_cpu_worker_threads();
    tensorflow::Shard(pool.num_threads, pool.workers,
                      (size + kElementsABlock - 1) / kElementsABlock,
                      kCyclesAnInstruction * instructions_.size(), [&](int64_t first, int64_t end) {
                        pass(first * kElementsABlock, std::min(size, end * kElementsABlock));
                      });
    for (size_t i = 0; i < variables.size(); ++i) {
      if (replacements[i].NumElements()) *variables[i]->tensor() = replacements[i];
    }
    return absl::OkStatus();
  }

  absl::Status CheckSource(const Tensor& tensor, bool is_scalar) const {
    const bool fits = tensor.IsInitialized() && (is_scalar || tensor.shape() == shape_) &&
                      tensor.dtype() == tensorflow::DataTypeToEnum<T>::value;
    if (fits) return absl::OkStatus();
    return absl::InvalidArgumentError(
        Concat("An optimizer's update of shape ", shape_.DebugString(), " was given ",
               DataTypeString(tensor.dtype()), tensor.shape().DebugString()));
  }

  // An output takes over the buffer of an input that nothing else reads, as a gradient's.
  absl::Status AddOutputs(OpKernelContext* context, FusedPass<T>& pass) const {
    int candidate = stored_.size();
    for (int i = 0; i < num_outputs(); ++i) {
      Tensor* output = nullptr;
      while (!output && candidate < num_inputs()) {
        if (!context->forward_input_to_output_with_shape(candidate++, i, shape_, &output))
          output = nullptr;
      }
      if (!output) TF_RETURN_IF_ERROR(context->allocate_output(i, shape_, &output));
      pass.destinations.push_back({static_cast<T*>(output->data()), results_[i]});
    }
    return absl::OkStatus();
  }

  std::vector<Instruction> instructions_;
  std::vector<int> stored_, results_;
  tensorflow::TensorShape shape_;
};

// An input is a scalar, or has the `shape` of the variables and the outputs. Each of `operations`
// has two `operands`. `stored` has the register that each variable ends up with, or -1, and
// `results` that of each output.
REGISTER_OP("CollectiveStrategyFusedUpdate")
    .Input("variables: V * resource")
    .Input("inputs: N * T")
    .Output("outputs: M * T")
    .Attr("V: int >= 0")
    .Attr("N: int >= 0")
    .Attr("M: int >= 0")
    .Attr("T: {float, double}")
    .Attr("shape: shape")
    .Attr("operations: list(string)")
    .Attr("operands: list(int)")
    .Attr("stored: list(int)")
    .Attr("results: list(int)")
    .SetShapeFn([](tensorflow::shape_inference::InferenceContext* context) {
      tensorflow::TensorShape given;
      tensorflow::shape_inference::ShapeHandle shape;
      TF_RETURN_IF_ERROR(context->GetAttr("shape", &given));
      TF_RETURN_IF_ERROR(context->MakeShapeFromTensorShape(given, &shape));
      for (int i = 0; i < context->num_outputs(); ++i) context->set_output(i, shape);
      return absl::OkStatus();
    });

REGISTER_KERNEL_BUILDER(
    Name("CollectiveStrategyFusedUpdate").Device(tensorflow::DEVICE_CPU).TypeConstraint<float>("T"),
    FusedUpdateKernel<float>);
REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyFusedUpdate")
                            .Device(tensorflow::DEVICE_CPU)
                            .TypeConstraint<double>("T"),
                        FusedUpdateKernel<double>);

}  // namespace
}  // namespace collective
