#pragma once

#include <algorithm>
#include <vector>

#include "native/core/bytes.h"
#include "native/core/call.h"

namespace collective {

// Tensors, or stretches of them, seen as one run of bytes without copying them into one.
class Pack {
 public:
  Pack() = default;
  explicit Pack(const Call& call) {
    pieces_.reserve(call.operands.size());
    ends_.reserve(call.operands.size());
    for (const Operand& operand : call.operands)
      Add(operand.input, operand.output, CountElements(operand.shape) * SizeOf(call.dtype));
  }

  void Add(const void* input, void* output, size_t bytes) {
    pieces_.push_back({input, output});
    ends_.push_back(bytes_ += bytes);
  }

  size_t bytes() const { return bytes_; }

  // Calls visit(input, output, offset from `begin`, length) for each tensor's part of the range.
  template <typename Visit>
  void ForEachPiece(size_t begin, size_t length, const Visit& visit) const {
    size_t index = std::upper_bound(ends_.begin(), ends_.end(), begin) - ends_.begin();
    for (size_t done = 0; done < length; ++index) {
      const size_t skip = begin + done - (index ? ends_[index - 1] : 0);
      const size_t piece = std::min(length - done, ends_[index] - begin - done);
      if (piece == 0) continue;
      visit(At(pieces_[index].input, skip), At(pieces_[index].output, skip), done, piece);
      done += piece;
    }
  }

  void ReadInputs(size_t begin, size_t length, void* to) const {
    ForEachPiece(begin, length, [&](const void* input, void*, size_t offset, size_t piece) {
      CopyBytes(At(to, offset), input, piece);
    });
  }

  void WriteOutputs(size_t begin, size_t length, const void* from) const {
    ForEachPiece(begin, length, [&](const void*, void* output, size_t offset, size_t piece) {
      CopyBytes(output, At(from, offset), piece);
    });
  }

 private:
  struct Piece {
    const void* input;
    void* output;
  };

  std::vector<Piece> pieces_;
  std::vector<size_t> ends_;
  size_t bytes_ = 0;
};

// A range of bytes.
struct Span {
  size_t begin = 0;
  size_t length = 0;

  size_t end() const { return begin + length; }
  // At most `limit` bytes, from `offset` on.
  Span Window(size_t offset, size_t limit) const {
    offset = std::min(offset, length);
    return {begin + offset, std::min(limit, length - offset)};
  }
};

// Where each rank's rows lie when they follow one another.
inline std::vector<Span> LayOut(const Sizes& rows, size_t row_bytes) {
  std::vector<Span> spans;
  for (int64_t count : rows)
    spans.push_back({spans.empty() ? 0 : spans.back().end(), count * row_bytes});
  return spans;
}

inline bool AllAlike(const std::vector<Span>& spans) {
  return std::all_of(spans.begin(), spans.end(),
                     [&](Span span) { return span.length == spans[0].length; });
}

inline size_t Longest(const std::vector<Span>& spans) {
  size_t longest = 0;
  for (const Span& span : spans) longest = std::max(longest, span.length);
  return longest;
}

inline size_t Longest(const std::vector<Pack>& packs) {
  size_t longest = 0;
  for (const Pack& pack : packs) longest = std::max(longest, pack.bytes());
  return longest;
}

// Writes part of a rank's tensor to where it belongs in the gathered one: `column` of each row.
inline void ScatterRows(char* output, size_t pitch, Span column, Span part, const char* from) {
  for (size_t done = 0; done < part.length;) {
    const size_t row = (part.begin + done) / column.length;
    const Span piece = column.Window((part.begin + done) % column.length, part.length - done);
    CopyBytes(output + row * pitch + piece.begin, from + done, piece.length);
    done += piece.length;
  }
}

// The bytes in one step along the axis of a call's only tensor.
inline size_t RowBytes(const Call& call) {
  return CountElements(call.operands[0].shape, call.axis + 1) * SizeOf(call.dtype);
}

// Where each rank's stretch lies in the tensor at `index` of a reduce-scatter or a gathered pack.
inline std::vector<Span> StretchesOf(const Call& call, size_t index) {
  const size_t ranks = call.splits.size() / call.operands.size();
  const auto first = call.splits.begin() + index * ranks;
  return LayOut(Sizes(first, first + ranks),
                CountElements(call.operands[index].shape, 1) * SizeOf(call.dtype));
}

// For each rank, its stretches of all such tensors. The side that holds only a stretch, which is
// the output of a reduce-scatter and the input of a gather, is valid only in the own rank's pack.
inline std::vector<Pack> PacksByRank(const Call& call, int size) {
  std::vector<Pack> packs(size);
  const bool gathers = call.operation == Operation::kAllGatherPack;
  for (size_t index = 0; index < call.operands.size(); ++index) {
    const Operand& tensor = call.operands[index];
    const std::vector<Span> stretches = StretchesOf(call, index);
    for (int r = 0; r < size; ++r) {
      const size_t begin = stretches[r].begin;
      packs[r].Add(At(tensor.input, gathers ? 0 : begin), At(tensor.output, gathers ? begin : 0),
                   stretches[r].length);
    }
  }
  return packs;
}

// What the ranks send in an all-gather of either kind, and where it goes.
struct Gathering {
  // Of one tensor, of which rank r has `extents[r]` along the axis.
  Gathering(const Call& call, const Sizes& extents) {
    const Operand& tensor = call.operands[0];
    const std::vector<Span> columns = LayOut(extents, RowBytes(call));
    const size_t rows = CountElements(tensor.shape, 0, call.axis);
    for (const Span column : columns) sent.push_back({0, rows * column.length});
    read_own = [&tensor](Span part, char* to) {
      CopyBytes(to, At(tensor.input, part.begin), part.length);
    };
    deliver = [&tensor, columns](int r, Span part, const char* from) {
      ScatterRows(At(tensor.output, 0), columns.back().end(), columns[r], part, from);
    };
  }

  // Of a pack. `packs` are from PacksByRank, and must outlive this.
  Gathering(const std::vector<Pack>& packs, int rank) {
    for (const Pack& pack : packs) sent.push_back({0, pack.bytes()});
    read_own = [&own = packs[rank]](Span part, char* to) {
      own.ReadInputs(part.begin, part.length, to);
    };
    deliver = [&packs](int r, Span part, const char* from) {
      packs[r].WriteOutputs(part.begin, part.length, from);
    };
  }

  std::vector<Span> sent;  // All of each rank's bytes.
  std::function<void(Span part, char* to)> read_own;
  std::function<void(int rank, Span part, const char* from)> deliver;
};

inline Sizes Column(const std::vector<Sizes>& table, int index) {
  Sizes column;
  for (const Sizes& row : table) column.push_back(row[index]);
  return column;
}

}  // namespace collective
