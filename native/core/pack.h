#pragma once

#include <algorithm>
#include <vector>

#include "native/core/bytes.h"
#include "native/core/call.h"

namespace collective {

// A call's tensors seen as one run of bytes, without copying them into one.
class Pack {
 public:
  explicit Pack(const Call& call) : operands_(call.operands) {
    ends_.reserve(operands_.size());
    for (const Operand& operand : operands_) {
      ends_.push_back(bytes_ += CountElements(operand.shape) * SizeOf(call.dtype));
    }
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
      visit(At(operands_[index].input, skip), At(operands_[index].output, skip), done, piece);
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
  const std::vector<Operand>& operands_;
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

inline Sizes Column(const std::vector<Sizes>& table, int index) {
  Sizes column;
  for (const Sizes& row : table) column.push_back(row[index]);
  return column;
}

}  // namespace collective
