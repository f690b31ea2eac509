#include "native/shm/shm_transport.h"

#include "native/core/reduce.h"

namespace collective::shm {
namespace {

constexpr size_t kAlignment = 64;
// While a rank reads no more than this in all, a round saved outweighs the work repeated.
constexpr size_t kSmallTotalBytes = 128 << 10;

}  // namespace

std::vector<std::unique_ptr<ShmTransport>> ShmTransport::Connect(const std::vector<Group>& ranks,
                                                                 const Bootstrap& bootstrap) {
  const Group& first = ranks[0];
  const auto segment =
      Segment::Share(Rounds::SegmentBytes(first.size()), first, first.rank == 0, bootstrap);
  std::vector<std::unique_ptr<ShmTransport>> transports;
  for (const Group& group : ranks) {
    transports.push_back(std::make_unique<ShmTransport>(segment, group));
  }
  return transports;
}

ShmTransport::ShmTransport(std::shared_ptr<Segment> segment, const Group& group)
    : rounds_(std::move(segment), group),
      rank_(group.rank),
      size_(group.size()),
      part_bytes_(rounds_.box_bytes() / size_ / kAlignment * kAlignment),
      sources_(size_) {}

std::unique_ptr<Transport> ShmTransport::Subgroup(const Group& group, const Bootstrap& bootstrap,
                                                  const Wait&) {
  return std::move(Connect({group}, bootstrap)[0]);
}

bool ShmTransport::IsSmall(size_t bytes) const { return bytes * size_ <= kSmallTotalBytes; }

void ShmTransport::Stage(const Call& call) {
  if (call.operation != Operation::kAllReduce || !IsSmall(call.CountBytes())) return;
  const Pack pack(call);
  pack.ReadInputs(0, pack.bytes(), rounds_.outbox());
}

std::vector<Header> ShmTransport::Handshake(const Header& header, const Wait& wait) {
  rounds_.out_header() = header;
  rounds_.Open(wait);
  std::vector<Header> headers(size_);
  for (int r = 0; r < size_; ++r) headers[r] = rounds_.in_header(r);
  return headers;
}

std::vector<std::string> ShmTransport::Gather(const std::string& bytes, const Wait& wait) {
  std::vector<std::string> all(size_);
  const size_t step = rounds_.box_bytes();
  bool more = true;
  for (size_t offset = 0; more; offset += step) {
    const Span own = Span{0, bytes.size()}.Window(offset, step);
    rounds_.out_header().extent = bytes.size();
    CopyBytes(rounds_.outbox(), bytes.data() + own.begin, own.length);
    rounds_.Advance(wait);
    more = false;
    for (int r = 0; r < size_; ++r) {
      const size_t total = rounds_.in_header(r).extent;
      all[r].reserve(total);
      all[r].append(rounds_.inbox(r), Span{0, total}.Window(offset, step).length);
      more |= all[r].size() < total;
    }
  }
  return all;
}

void ShmTransport::ReduceInboxes(const Call& call, size_t box_offset, const void* own, void* output,
                                 size_t bytes) {
  for (int r = 0; r < size_; ++r) sources_[r] = r == rank_ ? own : rounds_.inbox(r) + box_offset;
  FindReducer(call.dtype, call.op)(output, sources_.data(), size_, bytes / SizeOf(call.dtype));
}

void ShmTransport::AllReduce(const Call& call, const Wait& wait) {
  const Pack pack(call);
  if (!IsSmall(pack.bytes())) return AllReduceLarge(call, pack, wait);
  pack.ForEachPiece(0, pack.bytes(), [&](const void* own, void* output, size_t at, size_t bytes) {
    ReduceInboxes(call, at, own, output, bytes);
  });
}

// Each rank reduces one part of every chunk, and all collect the results. The two stages share
// rounds: a box carries the peers' parts of one chunk and its owner's result for the chunk before.
void ShmTransport::AllReduceLarge(const Call& call, const Pack& pack, const Wait& wait) {
  const size_t chunk_bytes = part_bytes_ * size_;
  const size_t chunks = (pack.bytes() + chunk_bytes - 1) / chunk_bytes;
  const auto part_of = [&](size_t index, int rank) {
    const Span chunk = Span{0, pack.bytes()}.Window(index * chunk_bytes, chunk_bytes);
    const size_t lines = (chunk.length + kAlignment - 1) / kAlignment;
    const size_t share = (lines + size_ - 1) / size_ * kAlignment;
    return chunk.Window(rank * share, share);
  };
  const size_t own_offset = rank_ * part_bytes_;

  for (size_t index = 0; index <= chunks; ++index) {
    for (int r = 0; r < size_; ++r) {
      const Span part = part_of(index, r);
      if (r != rank_) pack.ReadInputs(part.begin, part.length, rounds_.outbox() + r * part_bytes_);
    }
    rounds_.Advance(wait);
    for (int r = 0; index > 0 && r < size_; ++r) {
      const Span part = part_of(index - 1, r);
      if (r != rank_)
        pack.WriteOutputs(part.begin, part.length, rounds_.inbox(r) + r * part_bytes_);
    }
    const Span part = part_of(index, rank_);
    pack.ForEachPiece(part.begin, part.length,
                      [&](const void* own, void* output, size_t at, size_t bytes) {
                        ReduceInboxes(call, own_offset + at, own, output, bytes);
                        CopyBytes(rounds_.outbox() + own_offset + at, output, bytes);
                      });
  }
}

// Puts the next stretch of each peer's rows in that peer's part of the outbox.
void ShmTransport::PostParts(const void* input, const std::vector<Span>& parts, size_t offset) {
  for (int r = 0; r < size_; ++r) {
    const Span part = parts[r].Window(offset, part_bytes_);
    if (r != rank_)
      CopyBytes(rounds_.outbox() + r * part_bytes_, At(input, part.begin), part.length);
  }
}

void ShmTransport::ReduceScatter(const Call& call, const Wait& wait) {
  const std::vector<Pack> packs = PacksByRank(call, size_);
  for (size_t offset = 0, longest = Longest(packs); offset < longest; offset += part_bytes_) {
    const auto part_of = [&](int r) {
      return Span{0, packs[r].bytes()}.Window(offset, part_bytes_);
    };
    for (int r = 0; r < size_; ++r) {
      const Span part = part_of(r);
      if (r != rank_)
        packs[r].ReadInputs(part.begin, part.length, rounds_.outbox() + r * part_bytes_);
    }
    rounds_.Advance(wait);
    packs[rank_].ForEachPiece(part_of(rank_).begin, part_of(rank_).length,
                              [&](const void* own, void* output, size_t at, size_t bytes) {
                                ReduceInboxes(call, rank_ * part_bytes_ + at, own, output, bytes);
                              });
  }
}

void ShmTransport::AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const size_t row_bytes = RowBytes(call);
  const std::vector<Span> sent = LayOut(splits[rank_], row_bytes);
  const std::vector<Span> received = LayOut(Column(splits, rank_), row_bytes);
  size_t longest = 0;
  for (const Sizes& rows : splits) longest = std::max(longest, Longest(LayOut(rows, row_bytes)));
  SwapParts(tensor, sent, received, longest, wait);
}

void ShmTransport::SwapParts(const Operand& tensor, const std::vector<Span>& sent,
                             const std::vector<Span>& received, size_t longest, const Wait& wait) {
  for (size_t offset = 0; offset < longest; offset += part_bytes_) {
    PostParts(tensor.input, sent, offset);
    rounds_.Advance(wait);
    for (int r = 0; r < size_; ++r) {
      const Span part = received[r].Window(offset, part_bytes_);
      const char* from = r == rank_ ? At(tensor.input, sent[r].Window(offset, 0).begin)
                                    : rounds_.inbox(r) + rank_ * part_bytes_;
      CopyBytes(At(tensor.output, part.begin), from, part.length);
    }
  }
}

void ShmTransport::AllGather(const Call& call, const Sizes& extents, const Wait& wait) {
  GatherParts(Gathering(call, extents), wait);
}

void ShmTransport::AllGatherPack(const Call& call, const Wait& wait) {
  const std::vector<Pack> packs = PacksByRank(call, size_);
  GatherParts(Gathering(packs, rank_), wait);
}

void ShmTransport::GatherParts(const Gathering& gathering, const Wait& wait) {
  const size_t step = rounds_.box_bytes();
  for (size_t offset = 0, longest = Longest(gathering.sent); offset < longest; offset += step) {
    const auto part_of = [&](int r) { return gathering.sent[r].Window(offset, step); };
    gathering.read_own(part_of(rank_), rounds_.outbox());
    // Now, while the box is in this core's cache.
    gathering.deliver(rank_, part_of(rank_), rounds_.outbox());
    rounds_.Advance(wait);
    for (int r = 0; r < size_; ++r) {
      if (r != rank_) gathering.deliver(r, part_of(r), rounds_.inbox(r));
    }
  }
}

void ShmTransport::Broadcast(const Call& call, const Wait& wait) {
  const Operand& tensor = call.operands[0];
  const Span whole{0, call.CountBytes()};
  for (size_t offset = 0; offset < whole.length; offset += rounds_.box_bytes()) {
    const size_t bytes = whole.Window(offset, rounds_.box_bytes()).length;
    const bool sending = rank_ == call.root;
    if (sending) CopyBytes(rounds_.outbox(), At(tensor.input, offset), bytes);
    rounds_.Advance(wait);
    CopyBytes(At(tensor.output, offset),
              sending ? At(tensor.input, offset) : rounds_.inbox(call.root), bytes);
  }
}

}  // namespace collective::shm
