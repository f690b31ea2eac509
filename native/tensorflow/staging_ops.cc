// Carries a replica's rows to its GPU from inside an input pipeline.
//
// tf.data, Optionals and control flow copy the tensors that they hold to wherever they run. They
// cannot see into a StagedRows, so its tensors stay on their GPU until the step takes them out.

#include <memory>
#include <mutex>
#include <vector>

#include "tensorflow/core/common_runtime/device_mgr.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/log_memory.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/variant_op_registry.h"

namespace collective::staging {
namespace {

namespace tf = tensorflow;
using Tensors = std::vector<tf::Tensor>;

struct StagedRows {
  Tensors for_device, for_host;
  const tf::DeviceBase* gpu = nullptr;  // Where `for_device` is, or null for the host.

  std::string TypeName() const { return "collective_strategy::StagedRows"; }
  // GPU memory cannot be serialized. Whoever tries gets an error on reading it back.
  void Encode(tf::VariantTensorData*) const {}
  bool Decode(const tf::VariantTensorData&) { return false; }
};

// Moving a StagedRows between devices leaves its tensors where they are.
[[maybe_unused]] const bool kMovesAreRegistered = [] {
  using Direction = tf::VariantDeviceCopyDirection;
  const auto share = [](const tf::Variant& from, tf::Variant* to, const auto& /*copy_tensor*/) {
    to->emplace<StagedRows>(*from.get<StagedRows>());
    return absl::OkStatus();
  };
  for (const Direction direction :
       {Direction::HOST_TO_DEVICE, Direction::DEVICE_TO_HOST, Direction::DEVICE_TO_DEVICE}) {
    tf::UnaryVariantOpRegistry::Global()->RegisterDeviceCopyFn(
        direction, tf::TypeIndex::Make<StagedRows>(), share);
  }
  return true;
}();

// Copies of host tensors on their way to a GPU. Each copy that is under way shares ownership, so
// the destructor runs when the last has landed, and reports.
class Upload {
 public:
  using Done = std::function<void(const absl::Status&, Tensors)>;

  // The copies use the GPU's host-to-device stream, and so overlap its kernels.
  static void Start(Tensors sources, tf::Device* gpu, Done done) {
    const auto upload = std::make_shared<Upload>(std::move(sources), std::move(done));
    for (size_t i = 0; i < upload->sources_.size(); ++i) {
      const tf::Tensor& source = upload->sources_[i];
      tf::Tensor& copy = upload->copies_[i];
      copy = tf::Tensor(gpu->GetAllocator({}), source.dtype(), source.shape());
      if (!copy.IsInitialized()) {
        return upload->Note(absl::ResourceExhaustedError(
            absl::StrCat(gpu->name(), " has no memory left for an input of shape ",
                         source.shape().DebugString(), ". Try a smaller batch.")));
      }
      if (source.NumElements() == 0) continue;
      gpu->tensorflow_accelerator_device_info()->default_context->CopyCPUTensorToDevice(
          &source, gpu, &copy, [upload](const absl::Status& status) { upload->Note(status); });
    }
  }

  Upload(Tensors sources, Done done)
      : sources_(std::move(sources)), copies_(sources_.size()), done_(std::move(done)) {}
  ~Upload() { done_(status_, std::move(copies_)); }

 private:
  void Note(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    status_.Update(status);
  }

  const Tensors sources_;
  Tensors copies_;
  const Done done_;
  std::mutex mutex_;
  absl::Status status_;
};

bool IsGpu(const tf::DeviceBase* device) { return device->tensorflow_accelerator_device_info(); }

// Wraps the tensors up, once `for_device` have been copied to `device` if that is a GPU.
REGISTER_OP("CollectiveStrategyBatchStage")
    .Input("device: string")
    .Input("for_device: Tdevice")
    .Input("for_host: Thost")
    .Output("staged: variant")
    .Attr("Tdevice: list(type) >= 0")
    .Attr("Thost: list(type) >= 0")
    .SetShapeFn(tf::shape_inference::ScalarShape);

class StageKernel final : public tf::AsyncOpKernel {
 public:
  using AsyncOpKernel::AsyncOpKernel;

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    // A folded result would have to be serialized, and folding keeps an op that fails. Being
    // stateful would also do, but then op determinism turns the pipeline's prefetching off.
    const auto* library = context->function_library();
    const bool is_folding = !library || !library->device_mgr() ||
                            context->step_id() == tf::LogMemory::CONSTANT_FOLDING_STEP_ID;
    OP_REQUIRES_ASYNC(context, !is_folding,
                      absl::FailedPreconditionError("Staged rows cannot be a constant."), done);
    tf::Device* device;
    const std::string name = context->input(0).scalar<tf::tstring>()();
    OP_REQUIRES_OK_ASYNC(context, library->device_mgr()->LookupDevice(name, &device), done);
    tf::OpInputList for_device, for_host;
    OP_REQUIRES_OK_ASYNC(context, context->input_list("for_device", &for_device), done);
    OP_REQUIRES_OK_ASYNC(context, context->input_list("for_host", &for_host), done);
    tf::Tensor* output;
    OP_REQUIRES_OK_ASYNC(context, context->allocate_output(0, {}, &output), done);

    auto& rows = output->scalar<tf::Variant>()().emplace<StagedRows>();
    for (const tf::Tensor& tensor : for_device) rows.for_device.push_back(tensor);
    for (const tf::Tensor& tensor : for_host) rows.for_host.push_back(tensor);
    if (!IsGpu(device)) return done();
    rows.gpu = device;
    Upload::Start(std::move(rows.for_device), device,
                  [context, done, &rows](const absl::Status& status, Tensors copies) {
                    OP_REQUIRES_OK_ASYNC(context, status, done);
                    rows.for_device = std::move(copies);
                    done();
                  });
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchStage").Device(tf::DEVICE_CPU), StageKernel);

// Hands the tensors out. Those that were staged on the host are first copied to this op's GPU.
REGISTER_OP("CollectiveStrategyBatchUnstage")
    .Input("staged: variant")
    .Output("for_device: Tdevice")
    .Output("for_host: Thost")
    .Attr("Tdevice: list(type) >= 0")
    .Attr("Thost: list(type) >= 0")
    .Attr("shapes: list(shape) >= 0")
    .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
      std::vector<tf::PartialTensorShape> shapes;
      TF_RETURN_IF_ERROR(context->GetAttr("shapes", &shapes));
      if (static_cast<int>(shapes.size()) != context->num_outputs()) {
        return absl::InvalidArgumentError("Each output needs one shape.");
      }
      for (int i = 0; i < context->num_outputs(); ++i) {
        tf::shape_inference::ShapeHandle shape;
        TF_RETURN_IF_ERROR(context->MakeShapeFromPartialTensorShape(shapes[i], &shape));
        context->set_output(i, shape);
      }
      return absl::OkStatus();
    });

class UnstageKernel final : public tf::AsyncOpKernel {
 public:
  using AsyncOpKernel::AsyncOpKernel;

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    const auto* rows = context->input(0).scalar<tf::Variant>()().get<StagedRows>();
    OP_REQUIRES_ASYNC(context, rows && MatchesOutputs(*rows),
                      absl::InvalidArgumentError("These are not the rows that were staged."), done);
    auto* const device = static_cast<tf::Device*>(context->device()->UnderlyingDevice());
    OP_REQUIRES_ASYNC(
        context, !rows->gpu || rows->gpu == device,
        absl::InternalError(absl::StrCat("Rows that were staged on ", rows->gpu->name(),
                                         " reached ", device->name(), ".")),
        done);
    const auto hand_out = [context, done, rows](const absl::Status& status, Tensors for_device) {
      OP_REQUIRES_OK_ASYNC(context, status, done);
      int index = 0;
      for (tf::Tensor& tensor : for_device) context->set_output(index++, std::move(tensor));
      for (const tf::Tensor& tensor : rows->for_host) context->set_output(index++, tensor);
      done();
    };
    if (rows->gpu || !IsGpu(device)) return hand_out(absl::OkStatus(), rows->for_device);
    Upload::Start(rows->for_device, device, hand_out);
  }

 private:
  bool MatchesOutputs(const StagedRows& rows) const {
    tf::DataTypeVector types;
    for (const tf::Tensor& tensor : rows.for_device) types.push_back(tensor.dtype());
    for (const tf::Tensor& tensor : rows.for_host) types.push_back(tensor.dtype());
    return types == output_types();
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchUnstage").Device(tf::DEVICE_CPU),
                        UnstageKernel);
REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyBatchUnstage")
                            .Device(tf::DEVICE_GPU)
                            .HostMemory("staged")
                            .HostMemory("for_host"),
                        UnstageKernel);

}  // namespace
}  // namespace collective::staging
