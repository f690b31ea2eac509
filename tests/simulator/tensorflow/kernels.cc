// Makes TensorFlow's GPU kernels compute on the CPU, and checks where every kernel's tensors are.
// The kernel registry, and so placement, stays as it is.
#include <algorithm>
#include <mutex>
#include <set>

#include "absl/strings/match.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tests/simulator/driver.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/streams.h"
#include "tests/simulator/tensorflow/virtuals.h"
#include "xla/stream_executor/stream.h"

namespace simulator {
namespace {

namespace tf = tensorflow;
using Context = tf::OpKernelContext;
using tf::kernel_factory::OpKernelFactory;

// Which kernels are the CPU's in place of the GPU's

struct Substitutes {
  std::mutex mutex;
  std::set<const tf::OpKernel*> kernels;
};
Substitutes& substitutes = *new Substitutes;

bool IsSubstitute(const tf::OpKernel* kernel) {
  const std::lock_guard lock(substitutes.mutex);
  return substitutes.kernels.count(kernel);
}

bool LaunchesGpuCode(const tf::OpKernelConstruction& node) {
  if (node.device_type() != tf::DeviceType(tf::DEVICE_GPU)) return false;
  std::string class_name;
  tf::FindKernelDef(tf::DEVICE_GPU, node.def(), nullptr, &class_name).IgnoreError();
  for (const char* word : {"gpu", "cuda", "mlir", "grouped"}) {
    if (absl::StrContainsIgnoreCase(class_name, word)) return true;
  }
  return false;
}

tf::OpKernel* (*original_create)(OpKernelFactory*, tf::OpKernelConstruction*);

// Takes the place of the factory of every kernel that REGISTER_KERNEL_BUILDER has registered.
tf::OpKernel* Create(OpKernelFactory* factory, tf::OpKernelConstruction* node) {
  // The CPU's kernel is built from the GPU's construction, and so has its host-memory rules.
  thread_local tf::OpKernelConstruction* for_gpu = nullptr;
  if (for_gpu) return original_create(factory, std::exchange(for_gpu, nullptr));

  tf::OpKernel* substitute = nullptr;
  if (LaunchesGpuCode(*node) && tf::KernelDefAvailable(tf::DEVICE_CPU, node->def())) {
    absl::Status status;
    for_gpu = node;
    substitute = tf::CreateOpKernel(tf::DEVICE_CPU, node->device(), nullptr, node->def(),
                                    node->graph_def_version(), &status)
                     .release();
    for_gpu = nullptr;
  }
  tf::OpKernel* kernel = substitute ? substitute : original_create(factory, node);
  const std::lock_guard lock(substitutes.mutex);
  substitutes.kernels.erase(kernel);  // One that was destroyed may have had the address.
  if (substitute) substitutes.kernels.insert(kernel);
  return kernel;
}

// Where tensors are

// A CUDA ordinal, or kPageable for the CPU.
int GpuOf(Context* context) {
  const auto* info = context->device()->tensorflow_accelerator_device_info();
  return info ? simulator::GpuOf(StreamOf(info->stream->platform_specific_handle().stream))
              : kPageable;
}

bool HasBytes(const tf::Tensor* tensor) {
  return tensor && tensor->IsInitialized() && tf::DataTypeCanUseMemcpy(tensor->dtype()) &&
         tensor->NumElements() > 0;
}

bool IsOnGpu(const tf::Tensor* tensor) { return HasBytes(tensor) && OwnerOf(tensor->data()) >= 0; }

tf::Tensor* InputOf(Context* context, int index) { return context->params()->inputs[index].tensor; }

void CheckPlaces(Context* context, bool of_outputs) {
  const tf::OpKernel& kernel = context->op_kernel();
  const auto& types = of_outputs ? kernel.output_memory_types() : kernel.input_memory_types();
  const auto place = [](int owner) {
    return owner >= 0 ? absl::StrCat("on GPU ", owner) : "in host memory";
  };
  for (size_t i = 0; i < types.size(); ++i) {
    const tf::Tensor* tensor = of_outputs ? context->mutable_output(i) : InputOf(context, i);
    if (!HasBytes(tensor)) continue;
    const int wanted = types[i] == tf::DEVICE_MEMORY ? GpuOf(context) : kPageable;
    const int actual = std::max(OwnerOf(tensor->data()), kPageable);
    if (actual == wanted) continue;
    Breach(absl::StrCat(of_outputs ? "output " : "input ", i, " of ", kernel.type_string(), " ",
                        kernel.name(), " is ", place(actual), ", but should be ", place(wanted)));
  }
}

// Calls of functions pass tensors on, wherever they are.
bool OnlyForwards(const tf::OpKernel& kernel) {
  return absl::EndsWith(kernel.type_string(), "PartitionedCall") ||
         kernel.type_string() == "RemoteCall";
}

// Running a substitute as a GPU would

// A few CPU kernels allocate their outputs themselves.
void MoveOutputsToGpu(Context* context) {
  for (int i = 0; i < context->num_outputs(); ++i) {
    tf::Tensor* output = context->mutable_output(i);
    if (context->output_memory_type(i) != tf::DEVICE_MEMORY || !HasBytes(output) || IsOnGpu(output))
      continue;
    tf::Tensor moved(context->device()->GetAllocator({}), output->dtype(), output->shape());
    std::memcpy(moved.data(), output->data(), output->TotalBytes());
    *output = moved;
  }
}

tf::Tensor ReversedRows(Context* context, const tf::Tensor& tensor, int64_t rows) {
  tf::Tensor reversed(context->device()->GetAllocator({}), tensor.dtype(), tensor.shape());
  const size_t width = tensor.TotalBytes() / rows;
  for (int64_t row = 0; row < rows; ++row) {
    tensor.tensor_data().copy(static_cast<char*>(reversed.data()) + row * width, width,
                              (rows - 1 - row) * width);
  }
  return reversed;
}

// These kernels add repeated rows with atomics, in no set order. Here every second GPU takes the
// rows backwards.
void ShuffleAtomicSums(Context* context) {
  const std::string& type = context->op_kernel().type_string();
  const bool scatters = type == "ResourceScatterAdd" || type == "ResourceScatterSub";
  const bool sums =
      type == "UnsortedSegmentSum" && !std::getenv("TF_USE_DETERMINISTIC_SEGMENT_REDUCTIONS");
  if (!(scatters || sums) || VisibleGpus()[GpuOf(context)] % 2 == 0) return;
  tf::Tensor *ids = InputOf(context, 1), *values = InputOf(context, scatters ? 2 : 0);
  if (!HasBytes(ids) || !HasBytes(values) || values->dims() == 0) return;
  thread_local tf::Tensor& reversed_ids = *new tf::Tensor;
  thread_local tf::Tensor& reversed_values = *new tf::Tensor;
  reversed_ids = ReversedRows(context, *ids, ids->NumElements());
  reversed_values = ReversedRows(context, *values, ids->NumElements());
  auto* inputs = const_cast<tf::TensorValue*>(context->params()->inputs.data());
  inputs[1].tensor = &reversed_ids;
  inputs[scatters ? 2 : 0].tensor = &reversed_values;
}

bool Holds(const Use& outer, const void* data) {
  return data >= outer.data && data < static_cast<const char*>(outer.data) + outer.bytes;
}

// TensorFlow needs a kernel's shapes at once, so it is computed at once. But its results are taken
// out of memory again, and return only when the stream gets to them.
void RunSubstitute(Context* context, const std::function<void()>& compute) {
  Stream* stream =
      StreamOf(context->op_device_context()->stream()->platform_specific_handle().stream);
  const auto occupying = Occupy(stream);
  std::vector<Use> uses, shared;
  for (int i = 0; i < context->num_inputs(); ++i) {
    const tf::Tensor* input = InputOf(context, i);
    if (!IsOnGpu(input)) continue;
    uses.push_back({input->data(), input->TotalBytes(), false});
    if (!input->RefCountIsOne() || context->input_is_ref(i)) shared.push_back(uses.back());
  }
  ShuffleAtomicSums(context);
  compute();
  if (!context->status().ok()) return;
  MoveOutputsToGpu(context);

  std::vector<std::pair<void*, std::string>> results;
  for (int i = 0; i < context->num_outputs(); ++i) {
    const tf::Tensor* output = context->mutable_output(i);
    // An output inside an input that others hold is only a view of it.
    const auto holds = [&](const Use& input) { return Holds(input, output->data()); };
    if (!IsOnGpu(output) || std::any_of(shared.begin(), shared.end(), holds)) continue;
    uses.push_back({output->data(), output->TotalBytes(), true});
    results.emplace_back(output->data(), output->tensor_data());
  }
  for (const auto& [data, bytes] : results) std::memset(data, 0xff, bytes.size());
  Note(absl::StrCat("kernel ", GpuOf(context), " ", context->op_kernel().name()));
  Enqueue(stream, context->op_kernel().type_string(), uses, [results = std::move(results)] {
    for (const auto& [data, bytes] : results) bytes.copy(static_cast<char*>(data), bytes.size());
  });
}

// Every kernel runs through two virtual functions of its device.
template <bool kIsGpu>
class DeviceWatch {
 public:
  static void Install(const std::string& type) {
    compute_ = Override(type, &tf::Device::Compute, &Compute);
    compute_async_ = Override(type, &tf::Device::ComputeAsync, &ComputeAsync);
  }

 private:
  static void Compute(tf::Device* device, tf::OpKernel* kernel, Context* context) {
    if (OnlyForwards(*kernel)) return compute_(device, kernel, context);
    if (absl::EndsWith(kernel->type_string(), "Send")) {
      if (const int jitter = Setting("JITTER_MICROSECONDS", 0)) usleep(std::rand() % jitter);
    }
    CheckPlaces(context, false);
    std::string refused, *outer = std::exchange(RefusedKernel(), &refused);
    const auto compute = [&] { compute_(device, kernel, context); };
    kIsGpu&& IsSubstitute(kernel) ? RunSubstitute(context, compute) : compute();
    RefusedKernel() = outer;
    if (!refused.empty()) {
      context->SetStatus(absl::UnimplementedError(
          absl::StrCat("simulator: ", kernel->type_string(), " needs real GPU code: ", refused)));
    }
    if (context->status().ok()) CheckPlaces(context, true);
  }

  static void ComputeAsync(tf::Device* device, tf::AsyncOpKernel* kernel, Context* context,
                           tf::AsyncOpKernel::DoneCallback done) {
    if (OnlyForwards(*kernel)) return compute_async_(device, kernel, context, std::move(done));
    CheckPlaces(context, false);
    compute_async_(device, kernel, context, [context, done = std::move(done)] {
      if (context->status().ok()) CheckPlaces(context, true);
      done();
    });
  }

  static inline decltype(&Compute) compute_;
  static inline decltype(&ComputeAsync) compute_async_;
};

}  // namespace

extern "C" void simulator_adapt_tensorflow() {
  static std::once_flag once;
  std::call_once(once, [] {
    original_create = Override("14kernel_factory17OpKernelRegistrar18PtrOpKernelFactory",
                               &OpKernelFactory::Create, &Create);
    DeviceWatch<true>::Install("9GPUDevice");
    DeviceWatch<false>::Install("22GPUCompatibleCPUDevice");
  });
}

}  // namespace simulator
