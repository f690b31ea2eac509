#include "native/ucx/ucx_transport.h"

#include <cstring>

#include "native/core/reduce.h"

namespace collective::ucx {
namespace {

using Stream = Network::Stream;

// Up to this from all ranks together, tensors travel with the headers.
constexpr size_t kSmallTotalBytes = 128 << 10;
// Up to this, fewer steps matter more than fewer bytes.
constexpr size_t kDoublingBytes = 64 << 10;
constexpr size_t kBlockBytes = 8 << 20;  // What is staged at a time.
constexpr size_t kInPlaceBytes = 512
                                 << 10;  // A tensor this large is not worth packing with others.

// The parts of `pack` to reduce at a time: stretches of one large tensor, or several small ones.
std::vector<Span> PlanBlocks(const Call& call, size_t limit) {
  std::vector<Span> blocks;
  size_t end = 0;
  bool open = false;
  for (const Operand& operand : call.operands) {
    const size_t bytes = CountElements(operand.shape) * SizeOf(call.dtype);
    const Span tensor{std::exchange(end, end + bytes), bytes};
    if (bytes < kInPlaceBytes && open && blocks.back().length + bytes <= limit) {
      blocks.back().length += bytes;
      continue;
    }
    for (size_t offset = 0; offset < bytes; offset += limit)
      blocks.push_back(tensor.Window(offset, limit));
    open = bytes > 0 && bytes < kInPlaceBytes;
  }
  return blocks;
}

// Where a step's parts lie in the staging area: those that one rank carries are together.
struct Staged {
  Staged(const std::vector<std::vector<int>>& carried, const std::vector<size_t>& lengths)
      : by_rank(lengths.size()) {
    for (const std::vector<int>& ranks : carried) {
      const size_t begin = bytes;
      for (int r : ranks) by_rank[r] = {std::exchange(bytes, bytes + lengths[r]), lengths[r]};
      by_carrier.push_back({begin, bytes - begin});
    }
  }

  std::vector<Span> by_rank, by_carrier;
  size_t bytes = 0;
};

Call LocalCall(Operation operation, DType dtype, const void* input, void* output, size_t bytes) {
  static const CallOptions* const kNone = new CallOptions;
  Call call(operation, *kNone);
  call.dtype = dtype;
  call.operands.push_back({input, output, {static_cast<int64_t>(bytes / SizeOf(dtype))}});
  return call;
}

}  // namespace

void UcxTransport::Abort(const Error& error) {
  group_.supervisor->Abort(group_, error);
  node_->Abort(error);
}

bool UcxTransport::IsSmall(size_t bytes) const { return bytes * group_.size() <= kSmallTotalBytes; }

char* UcxTransport::Staging(size_t bytes) {
  if (staging_.size() < bytes) staging_.resize(bytes);
  return staging_.data();
}

void UcxTransport::Stage(const Call& call) {
  if (call.operation != Operation::kAllReduce || !IsSmall(call.CountBytes())) return;
  const Pack pack(call);
  staged_.resize(pack.bytes());
  pack.ReadInputs(0, pack.bytes(), staged_.data());
}

std::vector<Header> UcxTransport::Handshake(const Header& header, const Wait& wait) {
  if (auto failure = Failure()) throw *failure;
  handshake_ = Gather(std::exchange(staged_, {}) + Writer().Put(header).bytes(), wait);
  std::vector<Header> headers;
  for (std::string_view bytes : handshake_) {
    bytes.remove_prefix(bytes.size() - std::min(bytes.size(), sizeof header));
    headers.push_back(Reader(bytes).Get<Header>());
  }
  return headers;
}

std::vector<std::string> UcxTransport::Gather(const std::string& bytes, const Wait& wait) {
  if (IsFlat()) return lane_.Gather(bytes, wait);
  const std::vector<std::string> from_node = node_->Gather(bytes, wait);
  Writer from_all;
  if (place() == 0) from_all.Put(lane_.Gather(Writer().Put(from_node).bytes(), wait));
  const auto nodes = Reader(node_->Gather(from_all.bytes(), wait)[0]).GetVector<std::string>();
  std::vector<std::string> all(group_.size());
  for (size_t node = 0; node < layout_.nodes.size(); ++node) {
    auto parts = Reader(nodes.at(node)).GetVector<std::string>();
    for (int r : layout_.nodes[node]) all[r] = std::move(parts.at(layout_.place_of[r]));
  }
  return all;
}

void UcxTransport::AllReduce(const Call& call, const Wait& wait) {
  const Pack pack(call);
  if (!IsSmall(pack.bytes())) {
    const size_t limit = kBlockBytes / PartialForm(call.dtype, call.op).growth();
    for (const Span block : PlanBlocks(call, limit)) AllReduceBlock(call, pack, block, wait);
    return;
  }
  std::vector<const void*> sources;
  for (const std::string& bytes : handshake_) {
    if (bytes.size() != pack.bytes() + sizeof(Header))
      Fail(ErrorKind::kSystem, "a peer sent a malformed message");
    sources.push_back(bytes.data());
  }
  char* result = Staging(pack.bytes());
  FindReducer(call.dtype, call.op)(result, sources.data(), group_.size(),
                                   pack.bytes() / SizeOf(call.dtype));
  pack.WriteOutputs(0, pack.bytes(), result);
}

void UcxTransport::AllReduceBlock(const Call& call, const Pack& pack, Span block,
                                  const Wait& wait) {
  // With one rank a node, a part's owner sees every input, and needs no partial results.
  const bool one_pass = IsFlat() && block.length > kDoublingBytes;
  const PartialForm form =
      one_pass ? PartialForm::Plain(call.dtype, call.op) : PartialForm(call.dtype, call.op);
  const size_t growth = form.growth();
  const void* input = nullptr;
  void* output = nullptr;
  pack.ForEachPiece(block.begin, block.length,
                    [&](const void* in, void* out, size_t, size_t bytes) {
                      if (bytes == block.length && growth == 1)
                        std::tie(input, output) = std::pair(in, out);
                    });
  if (!output) {
    input = output = Staging(block.length * growth);
    pack.ForEachPiece(block.begin, block.length,
                      [&](const void* in, void*, size_t at, size_t bytes) {
                        form.Widen(in, At(output, at * growth), bytes);
                      });
  }
  CombinePartials(form, input, output, block.length * growth, wait);
  pack.ForEachPiece(block.begin, block.length,
                    [&](const void*, void* out, size_t at, size_t bytes) {
                      form.Finish(At(output, at * growth), out, bytes, group_.size());
                    });
}

// Each lane takes a share of its node's sum, and reduces it with the same lane of the other nodes.
void UcxTransport::CombinePartials(const PartialForm& form, const void* input, void* output,
                                   size_t bytes, const Wait& wait) {
  const size_t element = SizeOf(form.dtype());
  Sizes counts = SplitEvenly(bytes / element, layout_.lanes);
  counts.resize(neighbours().size());
  const Span own = LayOut(counts, element)[place()];
  char* const share = At(output, own.begin);
  if (neighbours().size() > 1) {
    Call call = LocalCall(Operation::kReduceScatter, form.dtype(), input, share, bytes);
    call.op = form.op();
    call.splits = counts;
    node_->ReduceScatter(call, wait);
    input = output;
  }
  if (own.length > kDoublingBytes) {
    lane_.AllReduceByParts(form.dtype(), form.op(), At(input, own.begin), share, own.length, wait);
  } else if (own.length > 0) {
    CopyBytes(share, At(input, own.begin), own.length);
    lane_.AllReduceByDoubling(form.dtype(), form.op(), share, own.length, wait);
  }
  ShareOnNode(output, LayOut(counts, element), wait);
}

void UcxTransport::ShareOnNode(void* data, const std::vector<Span>& stretches, const Wait& wait) {
  if (stretches.size() == 1) return;
  Sizes lengths;
  for (const Span& stretch : stretches) lengths.push_back(stretch.length);
  const Span own = stretches[place()];
  node_->AllGather(
      LocalCall(Operation::kAllGather, DType::kUInt8, At(data, own.begin), data, own.length),
      lengths, wait);
}

std::vector<std::vector<int>> UcxTransport::Carried() const {
  std::vector<std::vector<int>> carried(neighbours().size());
  for (int r = 0; r < group_.size(); ++r)
    carried[layout_.place_of[r] % neighbours().size()].push_back(r);
  return carried;
}

// With one rank a node, a large tensor is sent from where it lies.
void UcxTransport::ReduceScatter(const Call& call, const Wait& wait) {
  Call rest = call;
  rest.operands.clear();
  rest.splits.clear();
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Operand& tensor = call.operands[index];
    const std::vector<Span> parts = StretchesOf(call, index);
    if (IsFlat() && parts.back().end() >= kInPlaceBytes) {
      lane_.ReduceScatter(call.dtype, call.op, tensor.input, parts, tensor.output, wait);
      continue;
    }
    const auto splits = call.splits.begin() + index * group_.size();
    rest.operands.push_back(tensor);
    rest.splits.insert(rest.splits.end(), splits, splits + group_.size());
  }
  ReduceScatterStaged(rest, wait);
}

// An all-gather run backwards. A node reduces each rank's part in shared memory, and one of its
// ranks sends that to the part's owner. So a node sends every part but its own once.
void UcxTransport::ReduceScatterStaged(const Call& call, const Wait& wait) {
  const PartialForm form =
      IsFlat() ? PartialForm::Plain(call.dtype, call.op) : PartialForm(call.dtype, call.op);
  const size_t growth = form.growth(), element = SizeOf(form.dtype());
  const int rank = group_.rank, size = group_.size(), own_node = layout_.node_of[rank];
  const std::vector<Pack> packs = PacksByRank(call, size);
  const std::vector<std::vector<int>> carried = Carried();
  const std::vector<int> senders = layout_.Across(place());
  const size_t step = std::max<size_t>(kBlockBytes / growth / size / 64 * 64, 16 << 10);
  for (size_t offset = 0, longest = Longest(packs); offset < longest; offset += step) {
    std::vector<size_t> lengths;
    for (const Pack& pack : packs)
      lengths.push_back(Span{0, pack.bytes()}.Window(offset, step).length * growth);
    const Staged staged(carried, lengths);
    char* const staging = Staging(staged.bytes + senders.size() * lengths[rank]);
    for (int r = 0; r < size; ++r) {
      packs[r].ForEachPiece(
          offset, lengths[r] / growth, [&](const void* in, void*, size_t at, size_t bytes) {
            form.Widen(in, staging + staged.by_rank[r].begin + at * growth, bytes);
          });
    }
    if (neighbours().size() > 1) {
      Call local = LocalCall(Operation::kReduceScatter, form.dtype(), staging,
                             staging + staged.by_carrier[place()].begin, staged.bytes);
      local.op = form.op();
      for (const Span stretch : staged.by_carrier) local.splits.push_back(stretch.length / element);
      node_->ReduceScatter(local, wait);
    }

    char* const own = staging + staged.by_rank[rank].begin;
    std::vector<const void*> sources;
    for (int node = 0; node < static_cast<int>(senders.size()); ++node) {
      char* const inbox = staging + staged.bytes + node * lengths[rank];
      sources.push_back(node == own_node ? own : inbox);
      if (node != own_node) network_.Receive(senders[node], Stream::kInputs, inbox, lengths[rank]);
    }
    for (int r : carried[place()]) {
      if (r != rank)
        network_.Send(r, Stream::kInputs, staging + staged.by_rank[r].begin, lengths[r]);
    }
    network_.Flush(wait);
    FindReducer(form.dtype(), form.op())(own, sources.data(), sources.size(),
                                         lengths[rank] / element);
    packs[rank].ForEachPiece(offset, lengths[rank] / growth,
                             [&](const void*, void* out, size_t at, size_t bytes) {
                               form.Finish(own + at * growth, out, bytes, size);
                             });
  }
}

void UcxTransport::Broadcast(const Call& call, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const std::vector<int> carriers = layout_.Across(layout_.place_of[call.root]);
  const int carrier = carriers[layout_.node_of[group_.rank]];
  InterNode across(network_, carriers, group_.rank);
  const Span whole{0, call.CountBytes()};
  if (group_.rank == call.root) CopyBytes(tensor.output, tensor.input, whole.length);
  if (group_.rank == carrier)
    across.Broadcast(layout_.node_of[call.root], tensor.output, whole.length, wait);
  if (neighbours().size() == 1) return;
  Call local =
      LocalCall(Operation::kBroadcast, DType::kUInt8, tensor.output, tensor.output, whole.length);
  local.root = layout_.place_of[carrier];
  node_->Broadcast(local, wait);
}

void UcxTransport::AllGather(const Call& call, const Sizes& extents, const Wait& wait) {
  GatherParts(Gathering(call, extents), wait);
}

void UcxTransport::AllGatherPack(const Call& call, const Wait& wait) {
  const std::vector<Pack> packs = PacksByRank(call, group_.size());
  GatherParts(Gathering(packs, group_.rank), wait);
}

// A rank sends its part to one rank on each other node, which shows it to its neighbours.
void UcxTransport::GatherParts(const Gathering& gathering, const Wait& wait) {
  const int rank = group_.rank, size = group_.size();
  const size_t longest = Longest(gathering.sent);
  if (IsSmall(longest)) {
    std::string own(gathering.sent[rank].length, '\0');
    gathering.read_own(gathering.sent[rank], own.data());
    const auto all = Gather(own, wait);
    for (int r = 0; r < size; ++r)
      gathering.deliver(r, gathering.sent[r].Window(0, all[r].size()), all[r].data());
    return;
  }

  const size_t step = std::max<size_t>(kBlockBytes / size, 16 << 10);
  const std::vector<std::vector<int>> carried = Carried();
  const std::vector<int> receivers = layout_.Across(place());
  for (size_t offset = 0; offset < longest; offset += step) {
    const auto part_of = [&](int r) { return gathering.sent[r].Window(offset, step); };
    std::vector<size_t> lengths;
    for (int r = 0; r < size; ++r) lengths.push_back(part_of(r).length);
    const Staged staged(carried, lengths);
    char* const staging = Staging(staged.bytes);
    const auto place_of = [&](int r) { return staging + staged.by_rank[r].begin; };
    for (int r : carried[place()]) {
      if (r != rank) network_.Receive(r, Stream::kInputs, place_of(r), lengths[r]);
    }
    gathering.read_own(part_of(rank), place_of(rank));
    for (size_t distance = 1; distance < receivers.size(); ++distance) {
      const int peer = receivers[(layout_.node_of[rank] + distance) % receivers.size()];
      network_.Send(peer, Stream::kInputs, place_of(rank), lengths[rank]);
    }
    network_.Flush(wait);
    ShareOnNode(staging, staged.by_carrier, wait);
    for (int r = 0; r < size; ++r) gathering.deliver(r, part_of(r), place_of(r));
  }
}

void UcxTransport::AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const int rank = group_.rank, size = group_.size();
  const size_t row_bytes = RowBytes(call);
  const std::vector<Span> sent = LayOut(splits[rank], row_bytes);
  const std::vector<Span> received = LayOut(Column(splits, rank), row_bytes);

  std::vector<Span> sent_near, received_near;
  size_t longest_near = 0;
  for (int from : neighbours()) {
    sent_near.push_back(sent[from]);
    received_near.push_back(received[from]);
    for (int to : neighbours()) longest_near = std::max(longest_near, splits[from][to] * row_bytes);
  }
  node_->SwapParts(tensor, sent_near, received_near, longest_near, wait);

  const size_t step = std::max<size_t>(kBlockBytes / size, 64 << 10);
  const size_t longest = std::max(Longest(sent), Longest(received));
  for (size_t offset = 0; offset < longest; offset += step) {
    for (int distance = 1; distance < size; ++distance) {
      const int peer = (rank + distance) % size;
      if (layout_.node_of[peer] == layout_.node_of[rank]) continue;
      const Span in = received[peer].Window(offset, step), out = sent[peer].Window(offset, step);
      network_.Receive(peer, Stream::kInputs, At(tensor.output, in.begin), in.length);
      network_.Send(peer, Stream::kInputs, At(tensor.input, out.begin), out.length);
    }
    network_.Flush(wait);
  }
}

}  // namespace collective::ucx
