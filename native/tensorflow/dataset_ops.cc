// Looks into a tf.data pipeline, where TensorFlow's own ops would copy its data or lose its state.

#include <new>

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/graph/graph_def_builder.h"
#include "tensorflow/core/kernels/data/random_seed_ops.h"

namespace collective {
namespace {

using tensorflow::OpKernelContext;
using tensorflow::Tensor;

// The graph of a dataset, as tf.data makes it for its own rewrites. Arrays, captured tensors and
// datasets that have no graph are placeholders. `names` are theirs, followed by that of the
// dataset's node. `fed` has their values, unless T is empty, as it must be until they are known.
REGISTER_OP("CollectiveStrategyDatasetGraph")
    .Input("dataset: variant")
    .Output("graph: string")
    .Output("names: string")
    .Output("fed: T")
    .Attr("T: list(type) >= 0")
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

class DatasetGraphKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    namespace data = tensorflow::data;
    data::DatasetBase* dataset;
    OP_REQUIRES_OK(context, data::GetDatasetFromVariantTensor(context->input(0), &dataset));
    std::vector<std::pair<std::string, Tensor>> fed;
    data::SerializationContext::Params params(context);
    params.input_list = &fed;
    params.external_state_policy = data::ExternalStatePolicy::POLICY_IGNORE;
    params.is_graph_rewrite = true;
    data::SerializationContext serialization(params);

    tensorflow::GraphDefBuilder builder;
    tensorflow::Node* output;
    OP_REQUIRES_OK(context, data::DatasetBase::DatasetGraphDefBuilder(&builder).AddInputDataset(
                                &serialization, dataset, &output));
    tensorflow::GraphDef graph;
    OP_REQUIRES_OK(context, builder.ToGraphDef(&graph));

    Tensor names(tensorflow::DT_STRING, {static_cast<int64_t>(fed.size()) + 1});
    for (size_t i = 0; i < fed.size(); ++i) names.flat<tensorflow::tstring>()(i) = fed[i].first;
    names.flat<tensorflow::tstring>()(fed.size()) = output->name();
    context->set_output(0, Tensor(tensorflow::tstring(graph.SerializeAsString())));
    context->set_output(1, names);
    const size_t wanted = context->num_outputs() - 2;
    OP_REQUIRES(context, wanted <= fed.size(), absl::InvalidArgumentError("T is too long."));
    for (size_t i = 0; i < wanted; ++i) context->set_output(2 + i, fed[i].second);
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyDatasetGraph").Device(tensorflow::DEVICE_CPU),
                        DatasetGraphKernel);

using tensorflow::data::FixedSeedGenerator;
using tensorflow::data::RandomSeedGenerator;
using tensorflow::data::RandomSeeds;

// A generator's seeds are private. An explicit instantiation may name a private member, though.
const RandomSeeds& SeedsOf(const FixedSeedGenerator& generator);
const RandomSeeds& SeedsOf(const RandomSeedGenerator& generator);

template <typename Generator, const RandomSeeds Generator::* kSeeds>
struct SeedsAccess {
  friend const RandomSeeds& SeedsOf(const Generator& generator) { return generator.*kSeeds; }
};
template struct SeedsAccess<FixedSeedGenerator, &FixedSeedGenerator::seeds_>;
template struct SeedsAccess<RandomSeedGenerator, &RandomSeedGenerator::seeds_>;

// The state of a shuffle's seed generator: its two seeds, which are random if it was given none,
// and how many numbers it has drawn. `new_state` first replaces it, unless that is empty. This is
// done in place, so that the user's own loop over the dataset has the same order on every worker.
REGISTER_OP("CollectiveStrategyShuffleState")
    .Input("generator: resource")
    .Input("new_state: int64")
    .Output("state: int64")
    .SetIsStateful()
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

class ShuffleStateKernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    // A shuffle's handle names another type than the resource has, so only its name will do.
    const auto& handle = context->input(0).scalar<tensorflow::ResourceHandle>()();
    tensorflow::data::SeedGeneratorManager* manager;
    OP_REQUIRES_OK(
        context, context->resource_manager()->Lookup(handle.container(), handle.name(), &manager));
    const tensorflow::core::ScopedUnref release(manager);
    const std::shared_ptr<tensorflow::data::SeedGenerator> generator = manager->get();
    const RandomSeeds& seeds = generator->reshuffle_each_iteration()
                                   ? SeedsOf(static_cast<RandomSeedGenerator&>(*generator))
                                   : SeedsOf(static_cast<FixedSeedGenerator&>(*generator));
    if (const auto wanted = context->input(1).flat<int64_t>(); wanted.size() == 3) {
      if (seeds.seed() != wanted(0) || seeds.seed2() != wanted(1))
        new (const_cast<RandomSeeds*>(&seeds)) RandomSeeds(wanted(0), wanted(1));
      generator->set_num_random_samples(wanted(2));
      generator->Reset();
    }
    Tensor* output;
    OP_REQUIRES_OK(context, context->allocate_output(0, {3}, &output));
    const auto state = output->flat<int64_t>();
    state.data()[0] = std::launder(&seeds)->seed();
    state.data()[1] = std::launder(&seeds)->seed2();
    state.data()[2] = generator->num_random_samples();
  }
};

REGISTER_KERNEL_BUILDER(Name("CollectiveStrategyShuffleState").Device(tensorflow::DEVICE_CPU),
                        ShuffleStateKernel);

}  // namespace
}  // namespace collective
