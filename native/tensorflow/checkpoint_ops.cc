// Writes and reads TensorFlow's checkpoints a few rows at a time. Its own ops need whole tensors.

#include "native/core/text.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/util/tensor_bundle/naming.h"
#include "tensorflow/core/util/tensor_bundle/tensor_bundle.h"
#include "xla/tsl/lib/hash/crc32c.h"

namespace collective {
namespace {

using tensorflow::BundleEntryProto;
using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;
using tensorflow::TensorSlice;

struct TableWriter final : tensorflow::ResourceBase {
  explicit TableWriter(const std::string& prefix) : bundle(tsl::Env::Default(), prefix) {}
  std::string DebugString() const override { return "a checkpoint being written"; }

  tensorflow::BundleWriter bundle;
};

std::string Text(OpKernelContext* context, int input) {
  return context->input(input).flat<tensorflow::tstring>()(0);
}

int64_t Number(OpKernelContext* context, int input) {
  return context->input(input).flat<int64_t>()(0);
}

TensorSlice SliceOf(const Tensor& rows, int64_t start) {
  TensorSlice slice(rows.dims());
  slice.set_start(0, start);
  slice.set_length(0, rows.dim_size(0));
  return slice;
}

absl::Status Open(OpKernelContext* context) {
  auto* writer = new TableWriter(Text(context, 0));
  Tensor handle(tensorflow::DT_RESOURCE, {});
  handle.scalar<tensorflow::ResourceHandle>()() =
      tensorflow::ResourceHandle::MakeRefCountingHandle(writer, context->device()->name());
  context->set_output(0, handle);
  return writer->bundle.status();
}

absl::Status WriteRows(OpKernelContext* context) {
  tensorflow::core::RefCountPtr<TableWriter> writer;
  TF_RETURN_IF_ERROR(LookupResource(context, HandleFromInput(context, 0), &writer));
  const Tensor& rows = context->input(2);
  TensorShape whole = rows.shape();
  whole.set_dim(0, Number(context, 4));
  return writer->bundle.AddSlice(Text(context, 1), whole, SliceOf(rows, Number(context, 3)), rows);
}

absl::Status Finish(OpKernelContext* context) {
  tensorflow::core::RefCountPtr<TableWriter> writer;
  TF_RETURN_IF_ERROR(LookupResource(context, HandleFromInput(context, 0), &writer));
  return writer->bundle.Finish();
}

absl::Status ReadBytes(tsl::RandomAccessFile& file, uint64_t offset, absl::Span<char> to) {
  absl::string_view found;
  TF_RETURN_IF_ERROR(file.Read(offset, found, to));
  std::memmove(to.data(), found.data(), found.size());
  return absl::OkStatus();
}

// A tensor in one piece has one checksum. Whoever reads its first rows checks that.
absl::Status ReadFromOnePiece(const std::string& path, const BundleEntryProto& entry, int64_t start,
                              Tensor& rows) {
  std::unique_ptr<tsl::RandomAccessFile> file;
  TF_RETURN_IF_ERROR(tsl::Env::Default()->NewRandomAccessFile(path, &file));
  const absl::Span<char> buffer(static_cast<char*>(rows.data()), rows.TotalBytes());
  if (start == 0) {
    uint32_t checksum = 0;
    for (int64_t done = 0; done < entry.size(); done += buffer.size()) {
      const absl::Span<char> part = buffer.subspan(0, entry.size() - done);
      TF_RETURN_IF_ERROR(ReadBytes(*file, entry.offset() + done, part));
      checksum = tsl::crc32c::Extend(checksum, part.data(), part.size());
    }
    if (checksum != tsl::crc32c::Unmask(entry.crc32c())) {
      return absl::DataLossError("Checksum does not match in " + path);
    }
  }
  return ReadBytes(*file, entry.offset() + start * (buffer.size() / rows.dim_size(0)), buffer);
}

absl::Status ReadRows(OpKernelContext* context) {
  const std::string prefix = Text(context, 0), key = Text(context, 1);
  const int64_t start = Number(context, 2), count = Number(context, 3);
  tensorflow::BundleReader reader(tsl::Env::Default(), prefix);
  TF_RETURN_IF_ERROR(reader.status());
  tensorflow::DataType dtype;
  TensorShape shape;
  TF_RETURN_IF_ERROR(reader.LookupDtypeAndShape(key, &dtype, &shape));
  if (dtype != context->expected_output_dtype(0) || !tensorflow::DataTypeCanUseMemcpy(dtype) ||
      shape.dims() == 0 || shape.num_elements() == 0 || start < 0 || count < 1 ||
      count > shape.dim_size(0) - start) {
    return absl::InvalidArgumentError(key + " has no such rows");
  }
  const auto parse = [&](const std::string& name, auto& message) {
    reader.Seek(name);
    return reader.Valid() && message.ParseFromArray(reader.value().data(), reader.value().size());
  };
  tensorflow::BundleHeaderProto header;
  BundleEntryProto entry;
  if (!parse(tensorflow::kHeaderEntryKey, header) || !parse(key, entry)) {
    return absl::DataLossError("The index of " + prefix + " cannot be read");
  }
  shape.set_dim(0, count);
  Tensor* rows;
  TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &rows));
  if (!entry.slices().empty()) return reader.LookupSlice(key, SliceOf(*rows, start), rows);
  const std::string path = tensorflow::DataFilename(prefix, entry.shard_id(), header.num_shards());
  return ReadFromOnePiece(path, entry, start, *rows);
}

template <absl::Status (*Run)(OpKernelContext*)>
class Kernel final : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const absl::Status status = Run(context);
    // Messages hold paths, which may be any bytes.
    if (!status.ok()) context->SetStatus(absl::Status(status.code(), ValidUtf8(status.message())));
  }
};

#define REGISTER_CHECKPOINT_OP(name)                                                            \
  REGISTER_KERNEL_BUILDER(                                                                      \
      Name("CollectiveStrategyCheckpoint" #name).Device(tensorflow::DEVICE_CPU), Kernel<name>); \
  REGISTER_OP("CollectiveStrategyCheckpoint" #name)                                             \
      .SetIsStateful()                                                                          \
      .SetShapeFn(tensorflow::shape_inference::UnknownShape)

REGISTER_CHECKPOINT_OP(Open).Input("prefix: string").Output("writer: resource");

REGISTER_CHECKPOINT_OP(WriteRows)
    .Input("writer: resource")
    .Input("key: string")
    .Input("rows: T")
    .Input("start: int64")
    .Input("num_rows: int64")
    .Attr("T: type");

REGISTER_CHECKPOINT_OP(Finish).Input("writer: resource");

REGISTER_CHECKPOINT_OP(ReadRows)
    .Input("prefix: string")
    .Input("key: string")
    .Input("start: int64")
    .Input("count: int64")
    .Output("rows: dtype")
    .Attr("dtype: type");

}  // namespace
}  // namespace collective
