#include "native/nccl/nccl_transport.h"

namespace collective::nccl {

NcclTransport::NcclTransport(int gpu, const Group& group, std::shared_ptr<Transport> host,
                             const UniqueId& id, const Config& config, const Wait& wait)
    : rank_(group.rank),
      size_(group.size()),
      host_(std::move(host)),
      scratch_(AllocateOnGpu(gpu, kScratchBytes)),
      engine_(gpu, group, {host_, &host_->channel()}, id, config, wait) {}

std::shared_ptr<void> NcclTransport::MarkStream(void* stream) const {
  return RecordEvent(engine_.gpu(), stream);
}

std::shared_ptr<void> NcclTransport::Zeros(size_t bytes) const {
  Owned memory = AllocateOnGpu(engine_.gpu(), bytes);
  const OnGpu scope(engine_.gpu());
  if (bytes) COLLECTIVE_CUDA(cudaMemsetAsync, memory.get(), 0, bytes, engine_.stream());
  return memory;
}

void NcclTransport::Start(const Call& call, const Wait& wait,
                          const std::function<void()>& enqueue) {
  const bool fresh_output = call.allocates_output;
  // An allocation may stall behind a kernel that a peer has launched and that waits for this rank.
  engine_.Start(wait, call.device_shared || fresh_output, [&] {
    // Allocators hand out memory that the caller's stream may not have finished with, so a fresh
    // output needs a later event than the inputs do.
    const CallOptions& options = call.options;
    engine_.WaitFor(fresh_output && options.ready ? MarkStream(options.stream) : options.ready);
    enqueue();
  });
}

void NcclTransport::GatherSpans(const void* own, void* output, const std::vector<Span>& spans) {
  engine_.Launch([&] { IssueGather(own, output, spans); });
}

void NcclTransport::IssueGather(const void* own, void* output, const std::vector<Span>& spans) {
  if (spans.back().end() == 0) return;
  if (AllAlike(spans)) {
    return engine_.Issue(&NcclLibrary::ncclAllGather, own, output, spans[0].length, kUInt8);
  }
  for (int r = 0; r < size_; ++r) {
    if (spans[r].length == 0) continue;
    void* to = At(output, spans[r].begin);
    engine_.Issue(&NcclLibrary::ncclBroadcast, r == rank_ ? own : to, to, spans[r].length, kUInt8,
                  r);
  }
}

void NcclTransport::AllGatherPack(const Call& call, const Wait& wait) {
  if (call.CountBytes() == 0) return;
  Start(call, wait, [&] {
    engine_.Launch([&] {
      for (size_t i = 0; i < call.operands.size(); ++i)
        IssueGather(call.operands[i].input, call.operands[i].output, StretchesOf(call, i));
    });
  });
}

void NcclTransport::AllGather(const Call& call, const Sizes& extents, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const size_t rows = CountElements(tensor.shape, 0, call.axis);
  const std::vector<Span> columns = LayOut(extents, RowBytes(call));
  const size_t pitch = columns.back().end(), own_width = columns[rank_].length;
  if (rows * pitch == 0) return;
  Start(call, wait, [&] {
    // Wide rows are gathered in place, one by one. Narrow ones go through the scratch in batches.
    const size_t step = std::max<size_t>(kScratchBytes / pitch, 1);
    for (size_t row = 0; row < rows; row += step) {
      const size_t count = std::min(step, rows - row);
      char* output = At(tensor.output, row * pitch);
      const std::vector<Span> blocks = LayOut(extents, count * RowBytes(call));
      GatherSpans(At(tensor.input, row * own_width), count == 1 ? output : scratch_.get(), blocks);
      for (int r = 0; count > 1 && r < size_; ++r) {
        const size_t width = columns[r].length;
        engine_.CopyRows(output + columns[r].begin, pitch, At(scratch_.get(), blocks[r].begin),
                         width, width, count);
      }
    }
  });
}

void NcclTransport::AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const std::vector<Span> sent = LayOut(splits[rank_], RowBytes(call));
  const std::vector<Span> received = LayOut(Column(splits, rank_), RowBytes(call));
  Start(call, wait, [&] {
    engine_.Copy(At(tensor.output, received[rank_].begin), At(tensor.input, sent[rank_].begin),
                 sent[rank_].length);
    engine_.Launch([&] {
      for (int r = 0; r < size_; ++r) {
        if (r != rank_ && sent[r].length) {
          engine_.Issue(&NcclLibrary::ncclSend, At(tensor.input, sent[r].begin), sent[r].length,
                        kUInt8, r);
        }
        if (r != rank_ && received[r].length) {
          engine_.Issue(&NcclLibrary::ncclRecv, At(tensor.output, received[r].begin),
                        received[r].length, kUInt8, r);
        }
      }
    });
  });
}

void NcclTransport::Broadcast(const Call& call, const Wait& wait) {
  if (call.CountBytes() == 0) return;
  const Operand& tensor = call.operands[0];
  Start(call, wait, [&] {
    engine_.Launch([&] {
      engine_.Issue(&NcclLibrary::ncclBroadcast, tensor.input, tensor.output, call.CountBytes(),
                    kUInt8, call.root);
    });
  });
}

}  // namespace collective::nccl
