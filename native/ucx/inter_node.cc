#include "native/ucx/inter_node.h"

#include "native/core/reduce.h"

namespace collective::ucx {
namespace {

using Stream = Network::Stream;

constexpr size_t kPieceBytes = 256 << 10;
constexpr size_t kSmallestPieceBytes = 16 << 10;
constexpr size_t kStepBytes = 2 << 20;  // What a member receives in one step, from all together.
constexpr size_t kStepsInFlight = 3;

}  // namespace

InterNode::InterNode(Network& network, std::vector<int> ranks, int own_rank)
    : network_(network),
      ranks_(std::move(ranks)),
      own_(std::find(ranks_.begin(), ranks_.end(), own_rank) - ranks_.begin()) {}

char* InterNode::Scratch(size_t bytes) {
  if (scratch_.size() < bytes) scratch_.resize(bytes);
  return scratch_.data();
}

// Bruck's algorithm: a member holds the bytes of those that follow it, twice as many each step.
std::vector<std::string> InterNode::Gather(std::string own, const Wait& wait) {
  std::vector<std::string> held;
  held.push_back(std::move(own));
  for (int distance = 1; distance < size(); distance *= 2) {
    const int count = std::min(distance, size() - distance);
    Writer sent;
    for (int i = 0; i < count; ++i) sent.Put(held[i]);
    network_.Send(Ahead(-distance), Stream::kHandshake, sent.bytes().data(), sent.bytes().size());
    const std::string received = network_.ReceiveAny(Ahead(distance), Stream::kHandshake, wait);
    Reader reader(received);
    for (int i = 0; i < count; ++i) held.push_back(reader.Get<std::string>());
  }
  network_.Flush(wait);
  std::rotate(held.begin(), held.end() - own_, held.end());
  return held;
}

void InterNode::AllReduceByDoubling(DType dtype, ReduceOp op, void* data, size_t bytes,
                                    const Wait& wait) {
  char* other = Scratch(bytes);
  const auto combine_with = [&](int member) {
    network_.Receive(ranks_[member], Stream::kInputs, other, bytes);
    network_.Await(wait);
    const void* inputs[] = {member < own_ ? other : data, member < own_ ? data : other};
    FindReducer(dtype, op)(data, inputs, 2, bytes / SizeOf(dtype));
  };
  int core = 1;
  while (2 * core <= size()) core *= 2;

  // Members beyond a power of two leave the work to a partner.
  if (own_ >= core) {
    network_.Send(ranks_[own_ - core], Stream::kInputs, data, bytes);
    network_.Await(wait);
    network_.Receive(ranks_[own_ - core], Stream::kResults, data, bytes);
    return network_.Flush(wait);
  }
  const bool has_partner = own_ + core < size();
  if (has_partner) combine_with(own_ + core);
  for (int bit = 1; bit < core; bit *= 2) {
    network_.Send(ranks_[own_ ^ bit], Stream::kInputs, data, bytes);
    combine_with(own_ ^ bit);
  }
  if (has_partner) network_.Send(ranks_[own_ + core], Stream::kResults, data, bytes);
  network_.Flush(wait);
}

void InterNode::AllReduceByParts(DType dtype, ReduceOp op, const void* input, void* output,
                                 size_t bytes, const Wait& wait) {
  const auto parts = LayOut(SplitEvenly(bytes / SizeOf(dtype), size()), SizeOf(dtype));
  ReduceParts(dtype, op, input, parts, At(output, parts[own_].begin), output, wait);
}

void InterNode::ReduceScatter(DType dtype, ReduceOp op, const void* input,
                              const std::vector<Span>& parts, void* output, const Wait& wait) {
  ReduceParts(dtype, op, input, parts, output, nullptr, wait);
}

// While one step's pieces are reduced, the next steps' inputs and the last steps' results travel.
// A result overwrites an input only after its owner has received that input.
void InterNode::ReduceParts(DType dtype, ReduceOp op, const void* input,
                            const std::vector<Span>& parts, void* own_output, void* whole_output,
                            const Wait& wait) {
  const size_t longest = Longest(parts);
  const size_t piece = std::clamp(kStepBytes / size() / 64 * 64, kSmallestPieceBytes, kPieceBytes);
  const size_t steps = (longest + piece - 1) / piece;
  const size_t slot_bytes = (std::min(piece, longest) + 63) / 64 * 64;
  char* const scratch = Scratch(kStepsInFlight * (size() - 1) * slot_bytes);
  const auto window = [&](int member, size_t step) {
    return parts[member].Window(step * piece, piece);
  };
  const auto slot = [&](int member, size_t step) {
    return scratch + (step % kStepsInFlight * (size() - 1) + member - (member > own_)) * slot_bytes;
  };
  const auto post = [&](size_t step) {
    for (int distance = 1; distance < size(); ++distance) {
      const int member = (own_ + distance) % size(), peer = ranks_[member];
      const Span theirs = window(member, step);
      const size_t later = step + kStepsInFlight;
      network_.Receive(peer, Stream::kInputs, slot(member, step), window(own_, step).length, step);
      network_.Send(peer, Stream::kInputs, At(input, theirs.begin), theirs.length, step + 1);
      if (whole_output)
        network_.Receive(peer, Stream::kResults, At(whole_output, theirs.begin), theirs.length,
                         later);
    }
  };

  std::vector<const void*> sources(size());
  for (size_t step = 0; step + 1 < kStepsInFlight; ++step) post(step);
  for (size_t step = 0; step < steps; ++step) {
    post(step + kStepsInFlight - 1);
    network_.Await(wait, step);
    const Span own = window(own_, step);
    if (own.length == 0) continue;
    for (int m = 0; m < size(); ++m) sources[m] = m == own_ ? At(input, own.begin) : slot(m, step);
    char* result = At(own_output, step * piece);
    FindReducer(dtype, op)(result, sources.data(), size(), own.length / SizeOf(dtype));
    for (int distance = 1; whole_output && distance < size(); ++distance)
      network_.Send(Ahead(distance), Stream::kResults, result, own.length, step + kStepsInFlight);
  }
  network_.Flush(wait);
}

void InterNode::Broadcast(int root, void* data, size_t bytes, const Wait& wait) {
  const int place = (own_ - root + size()) % size();
  int parent = -1;
  std::vector<int> children;
  if (bytes > kPieceBytes) {
    if (place > 0) parent = Ahead(-1);
    if (place + 1 < size()) children.push_back(Ahead(1));
  } else {
    for (int distance = 1; distance < size(); distance *= 2) {
      if (place >= distance) parent = Ahead(-distance);
      if (place < distance && place + distance < size()) children.push_back(Ahead(distance));
    }
  }
  const size_t steps = (bytes + kPieceBytes - 1) / kPieceBytes;
  const auto piece = [&](size_t step) {
    return Span{0, bytes}.Window(step * kPieceBytes, kPieceBytes);
  };
  for (size_t step = 0; parent >= 0 && step < steps; ++step)
    network_.Receive(parent, Stream::kResults, At(data, piece(step).begin), piece(step).length,
                     step);
  for (size_t step = 0; step < steps; ++step) {
    network_.Await(wait, step);
    for (int child : children) {
      network_.Send(child, Stream::kResults, At(data, piece(step).begin), piece(step).length,
                    step + kStepsInFlight);
    }
  }
  network_.Flush(wait);
}

}  // namespace collective::ucx
