#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace collective {

enum class DType {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};
inline constexpr int kNumDTypes = static_cast<int>(DType::kComplex128) + 1;

// On bool, sum and max mean "any", and product and min mean "all".
// An integer mean is exact, then rounded toward zero.
enum class ReduceOp { kSum, kMean, kMin, kMax, kProduct };
inline constexpr int kNumReduceOps = static_cast<int>(ReduceOp::kProduct) + 1;

using Shape = std::vector<int64_t>;
using Sizes = std::vector<int64_t>;  // One entry a rank.

size_t SizeOf(DType dtype);
bool IsInteger(DType dtype);
bool IsComplex(DType dtype);
bool CanReduce(DType dtype, ReduceOp op);

// Dtypes have NumPy's names.
const char* NameOf(DType dtype);
const char* NameOf(ReduceOp op);
std::optional<DType> FindDType(std::string_view name);
std::optional<ReduceOp> FindReduceOp(std::string_view name);
std::string UnsupportedDType(std::string_view name);
std::string UnsupportedReduceOp(std::string_view name);

// The product of the dimensions from `begin` up to `end`.
int64_t CountElements(const Shape& shape, size_t begin = 0, size_t end = SIZE_MAX);

// `total` shared out evenly; the first parts take the remainder.
Sizes SplitEvenly(int64_t total, int parts);

// "a, b, c", cut short after a few items.
std::string Enumerate(const std::vector<std::string>& items);

}  // namespace collective
