// What every transport must compute.
#include <complex>
#include <numeric>
#include <random>

#include "native/core/bytes.h"
#include "native/core/half.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

using Ints = std::vector<int32_t>;

// Distinct for each rank and position.
Ints Pattern(int rank, int64_t count, int64_t first = 0) {
  Ints values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>((first + i) * 8 + rank);
  return values;
}

Ints SumOfPatterns(int size, int64_t count, int64_t first = 0) {
  Ints values = Pattern(0, count, first);
  for (int32_t& value : values) value = value * size + size * (size - 1) / 2;
  return values;
}

using Number = std::complex<double>;

// Small enough that every dtype holds each partial result exactly.
Number Sample(DType dtype, int rank, int index) {
  const int value = (index / (rank + 1) + rank) % 4;
  if (dtype == DType::kBool) return value % 2;
  const bool is_unsigned = dtype >= DType::kUInt8 && dtype <= DType::kUInt64;
  return {is_unsigned ? value : value - 2.0, IsComplex(dtype) ? (index + rank) % 3 : 0.0};
}

Number Expected(DType dtype, ReduceOp op, int size, int index) {
  Number total = Sample(dtype, 0, index);
  for (int rank = 1; rank < size; ++rank) {
    const Number next = Sample(dtype, rank, index);
    if (op == ReduceOp::kMin) total = std::min(total.real(), next.real());
    if (op == ReduceOp::kMax) total = std::max(total.real(), next.real());
    if (op == ReduceOp::kProduct) total *= next;
    if (op == ReduceOp::kSum || op == ReduceOp::kMean) total += next;
  }
  if (op == ReduceOp::kMean) total /= size;
  if (dtype == DType::kBool) return total.real() != 0;
  return IsInteger(dtype) ? std::trunc(total.real()) : total;
}

template <typename T>
void CheckReductions(Rank& self, DType dtype, double tolerance = 0) {
  constexpr int kCount = 77;
  std::vector<T> input;
  for (int i = 0; i < kCount; ++i) {
    if constexpr (std::is_constructible_v<T, Number>) {
      input.emplace_back(Sample(dtype, self.rank, i));
    } else {
      input.push_back(static_cast<T>(static_cast<float>(Sample(dtype, self.rank, i).real())));
    }
  }
  const auto check = [&](const Operand& result, ReduceOp op, int first) {
    for (const T& value : self.Get<T>(result.output, result.shape[0])) {
      Number got;
      if constexpr (std::is_constructible_v<T, Number> || std::is_arithmetic_v<T>) {
        got = value;
      } else {
        got = static_cast<float>(value);
      }
      if (std::abs(got - Expected(dtype, op, self.size, first++)) <= tolerance) continue;
      FAIL() << "wrong " << NameOf(op) << " of " << NameOf(dtype) << " at " << first - 1 << ": "
             << got;
    }
  };
  for (int code = 0; code < kNumReduceOps; ++code) {
    const auto op = static_cast<ReduceOp>(code);
    const Operand tensor = self.InPlace(input);
    if (!CanReduce(dtype, op)) {
      EXPECT_ERROR(self.comm->AllReduce(dtype, {tensor}, op, self.Options()), kInvalid,
                   "is not defined");
      continue;
    }
    Operand part;
    self.comm->ReduceScatter(dtype, tensor, {}, op, self.Into(part, dtype), self.Options());
    const Sizes rows = SplitEvenly(kCount, self.size);
    EXPECT_EQ(part.shape, Shape{rows[self.rank]});
    check(part, op, std::accumulate(rows.begin(), rows.begin() + self.rank, 0));
    self.comm->AllReduce(dtype, {tensor}, op, self.Options());
    check(tensor, op, 0);
  }
}

RANK_TEST(Conformance, ReducesEveryDTypeWithEveryOp, 1, 2, 3, 4) {
  CheckReductions<uint8_t>(self, DType::kBool);
  CheckReductions<int8_t>(self, DType::kInt8);
  CheckReductions<int16_t>(self, DType::kInt16);
  CheckReductions<int32_t>(self, DType::kInt32);
  CheckReductions<int64_t>(self, DType::kInt64);
  CheckReductions<uint8_t>(self, DType::kUInt8);
  CheckReductions<uint16_t>(self, DType::kUInt16);
  CheckReductions<uint32_t>(self, DType::kUInt32);
  CheckReductions<uint64_t>(self, DType::kUInt64);
  CheckReductions<Float16>(self, DType::kFloat16, 2e-3);
  CheckReductions<BFloat16>(self, DType::kBFloat16, 2e-2);
  CheckReductions<float>(self, DType::kFloat32, 1e-6);
  CheckReductions<double>(self, DType::kFloat64, 1e-14);
  CheckReductions<std::complex<float>>(self, DType::kComplex64, 1e-6);
  CheckReductions<std::complex<double>>(self, DType::kComplex128, 1e-14);
}

RANK_TEST(Conformance, IntegerMeansDoNotOverflow, 2, 3) {
  const Operand bytes = self.InPlace(std::vector<int8_t>{127, -128});
  self.comm->AllReduce(DType::kInt8, {bytes}, ReduceOp::kMean, self.Options());
  EXPECT_TRUE((self.Get<int8_t>(bytes.output, 2) == std::vector<int8_t>{127, -128}));
  const Operand huge = self.InPlace(std::vector<uint64_t>{UINT64_MAX});
  self.comm->AllReduce(DType::kUInt64, {huge}, ReduceOp::kMean, self.Options());
  EXPECT_EQ(self.Get<uint64_t>(huge.output, 1)[0], UINT64_MAX);
}

// Large enough for the algorithms that combine partial results.
RANK_TEST(Conformance, LargeMeansOfIntegersAreExact, 3) {
  for (size_t count : {7000, 20001}) {
    const int64_t own = self.rank ? INT64_MIN + self.rank : INT64_MIN + 1;
    const Operand wide = self.InPlace(std::vector<int64_t>(count, own));
    self.comm->AllReduce(DType::kInt64, {wide}, ReduceOp::kMean, self.Options());
    EXPECT_EQ(self.Get<int64_t>(wide.output, count), std::vector<int64_t>(count, INT64_MIN + 2));
    const Operand bytes = self.InPlace(std::vector<uint8_t>(8 * count, 255 - self.rank));
    self.comm->AllReduce(DType::kUInt8, {bytes}, ReduceOp::kMean, self.Options());
    EXPECT_EQ(self.Get<uint8_t>(bytes.output, 8 * count), std::vector<uint8_t>(8 * count, 254));
  }
}

RANK_TEST(Conformance, HalfPrecisionAccumulatesInFloat32OnCpus, 3) {
  if (self.comm->gpu()) return self.comm->Barrier();
  for (size_t count : {5, 30000, 70001}) {
    // 256 + 1 is 256 in bfloat16, whichever two are added first.
    const Operand tensor = self.InPlace(std::vector(count, BFloat16(self.rank ? 1 : 256)));
    self.comm->AllReduce(DType::kBFloat16, {tensor}, ReduceOp::kSum, self.Options());
    EXPECT_EQ(self.Get<uint16_t>(tensor.output, count), std::vector(count, BFloat16(258).bits));
  }
}

RANK_TEST(Conformance, AllReducesAnySizeAndLeavesTheInput, 1, 2, 3, 4) {
  for (int64_t count : {0, 1, 15, 8192, 8193, 10923, 16384, 16385, 65535, 65536, 65537, 200001}) {
    const Ints input = Pattern(self.rank, count);
    const Operand tensor{self.Put(input), self.memory->Allocate(4 * count), {count}};
    self.comm->AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, self.Options());
    EXPECT_EQ(self.Get<int32_t>(tensor.output, count), SumOfPatterns(self.size, count));
    EXPECT_EQ(self.Get<int32_t>(tensor.input, count), input);
  }
}

RANK_TEST(Conformance, AllReducesRandomPacks, 2, 3, 4) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 12; ++trial) {
    std::vector<Operand> pack;
    for (int i = random() % 9; i >= 0; --i) {
      const int64_t count = random() % 3 ? random() % (trial % 2 ? 50 : 40000) : 0;
      pack.push_back(self.InPlace(Pattern(self.rank, count, pack.size())));
    }
    self.comm->AllReduce(DType::kInt32, pack, ReduceOp::kSum, self.Options());
    for (size_t i = 0; i < pack.size(); ++i) {
      const int64_t count = pack[i].shape[0];
      EXPECT_EQ(self.Get<int32_t>(pack[i].output, count), SumOfPatterns(self.size, count, i));
    }
  }
}

RANK_TEST(Conformance, EveryRankGetsTheSameBits, 3, 4) {
  std::mt19937 random(self.rank);
  for (size_t count : {100, 100000}) {
    std::vector<float> input(count);
    for (float& value : input) value = std::ldexp(random() / 1e9f - 2, random() % 20);
    const Operand tensor = self.InPlace(input);
    self.comm->AllReduce(DType::kFloat32, {tensor}, ReduceOp::kSum, self.Options());
    const auto bytes = self.Get<char>(tensor.output, 4 * count);
    const auto all = self.comm->Exchange({bytes.begin(), bytes.end()});
    EXPECT_EQ(std::count(all.begin(), all.end(), all[0]), self.size);
  }
}

RANK_TEST(Conformance, GathersUnevenLengthsOnAnyAxis, 1, 2, 3, 4) {
  for (int64_t scale : {0, 1, 9001}) {
    for (int axis : {0, 1, 2, -1}) {
      const auto length = [&](int rank) { return (rank + 2) % 3 * scale; };
      Shape shape{2, 3, 2};
      const int along = (axis + 3) % 3;
      const int64_t outer = CountElements(shape, 0, along), inner = CountElements(shape, along + 1);
      shape[along] = length(self.rank);
      Operand whole;
      const Operand tensor{self.Put(Pattern(self.rank, CountElements(shape))), nullptr, shape};
      const Sizes sizes = self.comm->AllGather(DType::kInt32, tensor, axis,
                                               self.Into(whole, DType::kInt32), self.Options());
      Ints expected;
      for (int64_t row = 0; row < outer; ++row) {
        for (int r = 0; r < self.size; ++r) {
          EXPECT_EQ(sizes[r], length(r));
          const Ints part = Pattern(r, length(r) * inner, row * length(r) * inner);
          expected.insert(expected.end(), part.begin(), part.end());
        }
      }
      EXPECT_EQ(whole.shape[along], std::accumulate(sizes.begin(), sizes.end(), 0));
      EXPECT_EQ(self.Get<int32_t>(whole.output, CountElements(whole.shape)), expected);
    }
  }
}

RANK_TEST(Conformance, AllToAllTakesUnevenSplits, 1, 2, 3, 4) {
  for (int64_t scale : {0, 1, 12345}) {
    const auto rows = [&](int from, int to) { return (from + 2 * to + 1) % 3 * scale; };
    const auto rows_before = [&](int from, int to) {
      int64_t total = 0;
      for (int r = 0; r < to; ++r) total += rows(from, r);
      return total;
    };
    Sizes splits;
    Ints expected;
    for (int r = 0; r < self.size; ++r) {
      splits.push_back(rows(self.rank, r));
      const Ints part = Pattern(r, 3 * rows(r, self.rank), 3 * rows_before(r, self.rank));
      expected.insert(expected.end(), part.begin(), part.end());
    }
    const int64_t own = rows_before(self.rank, self.size);
    const Operand tensor{self.Put(Pattern(self.rank, 3 * own)), nullptr, {own, 3}};
    Operand result;
    const Sizes received = self.comm->AllToAll(DType::kInt32, tensor, splits,
                                               self.Into(result, DType::kInt32), self.Options());
    for (int r = 0; r < self.size; ++r) EXPECT_EQ(received[r], rows(r, self.rank));
    EXPECT_EQ(self.Get<int32_t>(result.output, CountElements(result.shape)), expected);
  }
}

RANK_TEST(Conformance, ReduceScatterTakesUnevenSplits, 2, 3, 4) {
  for (int64_t scale : {0, 1, 20001}) {
    Sizes splits;
    for (int r = 0; r < self.size; ++r) splits.push_back((r + 2) % 3 * scale);
    const int64_t rows = std::accumulate(splits.begin(), splits.end(), 0);
    const int64_t first = std::accumulate(splits.begin(), splits.begin() + self.rank, 0);
    const Operand tensor{self.Put(Pattern(self.rank, 2 * rows)), nullptr, {rows, 2}};
    Operand part;
    self.comm->ReduceScatter(DType::kInt32, tensor, splits, ReduceOp::kSum,
                             self.Into(part, DType::kInt32), self.Options());
    const int64_t count = 2 * splits[self.rank];
    EXPECT_TRUE((part.shape == Shape{splits[self.rank], 2}));
    EXPECT_EQ(self.Get<int32_t>(part.output, count), SumOfPatterns(self.size, count, 2 * first));
  }
}

// Each rank's rows of some tensors: even, uneven, all with one rank, none, and several steps long.
std::vector<Sizes> PackSplits(int size) {
  std::vector<Sizes> tensors{Sizes(size, 2), SplitEvenly(7, size),      Sizes(size),
                             Sizes(size),    SplitEvenly(150001, size), SplitEvenly(1, size)};
  tensors[2].back() = 40000;
  return tensors;
}

RANK_TEST(Conformance, PacksAreScatteredAndGatheredAgain, 1, 2, 3, 4) {
  std::vector<Operand> scattered, gathered;
  Sizes splits;
  for (const Sizes& rows : PackSplits(self.size)) {
    const int64_t total = std::accumulate(rows.begin(), rows.end(), int64_t{0});
    void* own = self.memory->Allocate(8 * rows[self.rank]);
    scattered.push_back({self.Put(Pattern(self.rank, 2 * total)), own, {total, 2}});
    gathered.push_back({own, self.memory->Allocate(8 * total), {total, 2}});
    splits.insert(splits.end(), rows.begin(), rows.end());
  }
  self.comm->ReduceScatterPack(DType::kInt32, scattered, splits, ReduceOp::kSum, self.Options());
  self.comm->AllGatherPack(DType::kInt32, gathered, splits, self.Options());
  EXPECT_EQ(self.comm->instance_key(), 2u);
  for (const Operand& tensor : gathered) {
    const int64_t count = CountElements(tensor.shape);
    EXPECT_EQ(self.Get<int32_t>(tensor.output, count), SumOfPatterns(self.size, count));
  }
}

RANK_TEST(Conformance, APacksSplitsAreCheckedAndCompared, 2) {
  const Operand tensor = self.InPlace(Pattern(self.rank, 2));
  const auto gather = [&](Sizes splits) {
    self.comm->AllGatherPack(DType::kInt32, {tensor, tensor}, splits, self.Options());
  };
  EXPECT_ERROR(gather({1, 1}), kInvalid, "needs 2 splits for each");
  EXPECT_ERROR(gather({1, 1, 2, 1}), kInvalid, "do not add up to the 2 rows");
  EXPECT_ERROR(gather({1, 1, self.rank, 2 - self.rank}), kMismatch, "passed splits");
}

RANK_TEST(Conformance, OnlyThoseInARollCallNoticeIt, 2, 3) {
  const auto here = [] { return true; };
  if (self.rank == 1) {
    EXPECT_FALSE(self.comm->RollCall(here, true));
  }
  EXPECT_TRUE(self.comm->RollCall(here, false));
  EXPECT_FALSE(self.comm->RollCall([&] { return self.rank != 1; }, true));
  for (int i = 0; self.rank == 0 && i < 2; ++i) EXPECT_FALSE(self.comm->RollCall(here, i));
  const Operand tensor = self.InPlace(Pattern(self.rank, 3));
  self.comm->AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, self.Options());
  EXPECT_EQ(self.Get<int32_t>(tensor.output, 3), SumOfPatterns(self.size, 3));
}

RANK_TEST(Conformance, BroadcastsFromEveryRoot, 1, 2, 3, 4) {
  for (int root = 0; root < self.size; ++root) {
    for (int64_t count : {0, 5, 140000}) {
      Operand tensor = self.InPlace(Pattern(self.rank, count));
      if (root % 2) tensor.output = self.memory->Allocate(4 * count);
      self.comm->Broadcast(DType::kInt32, tensor, root, self.Options());
      EXPECT_EQ(self.Get<int32_t>(tensor.output, count), Pattern(root, count));
    }
  }
}

RANK_TEST(Conformance, ExchangesBytes, 1, 2, 3, 4) {
  const auto message = [](int rank) { return std::string(rank * 300000, 'a' + rank); };
  const auto all = self.comm->Exchange(message(self.rank));
  for (int r = 0; r < self.size; ++r) EXPECT_EQ(all.at(r), message(r));
}

RANK_TEST(Conformance, TradesBytes, 1, 2, 3, 4) {
  const auto message = [](int from, int to) {
    return std::string((from + 2 * to) % 3 * 700001, 'a' + 4 * from + to);
  };
  std::vector<std::string> sent;
  for (int r = 0; r < self.size; ++r) sent.push_back(message(self.rank, r));
  const auto received = self.comm->Trade({sent.begin(), sent.end()});
  for (int r = 0; r < self.size; ++r) EXPECT_TRUE(received.at(r) == message(r, self.rank));
  EXPECT_ERROR(self.comm->Trade({}), kInvalid, "one message for each");
}

RANK_TEST(Conformance, SplitsByColorAndKey, 2, 3, 4) {
  // Rank 2 stays out; the others pair up by parity, in reverse order.
  const auto part = self.comm->Split(self.rank == 2 ? -1 : self.rank % 2, -self.rank);
  EXPECT_EQ((part == nullptr), (self.rank == 2));
  if (part) {
    Ints expected{self.rank};
    if (self.size == 4 && self.rank % 2) expected = {3, 1};
    Operand all;
    const Operand own = self.InPlace(Ints{self.rank});
    part->AllGather(DType::kInt32, own, 0, self.Into(all, DType::kInt32),
                    self.memory->Options(*part));
    EXPECT_EQ(self.Get<int32_t>(all.output, part->size()), expected);
    EXPECT_EQ(expected[part->rank()], self.rank);
  }
  self.comm->Barrier();
}

RANK_TEST(Conformance, JoinedRanksServeTheOthers, 2, 3) {
  for (int step = 0; step < self.rank; ++step) {
    const int active = self.size - 1 - step;
    for (size_t count : {1, 100000}) {
      const Operand tensor = self.InPlace(Ints(count, 5));
      self.comm->AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, self.Options());
      EXPECT_EQ(self.Get<int32_t>(tensor.output, count), Ints(count, 5 * active));
    }
    Operand own = self.InPlace(Ints{7}), all;
    self.comm->AllGather(DType::kInt32, own, 0, self.Into(all, DType::kInt32), self.Options());
    EXPECT_EQ(self.Get<int32_t>(all.output, all.shape[0]), Ints(active, 7));
    EXPECT_ERROR(self.comm->Broadcast(DType::kInt32, own, 0, self.Options()), kInvalid,
                 "has joined");
  }
  EXPECT_EQ(self.comm->Join(), self.size - 1);
  self.comm->Barrier();
}

// What only the network's algorithms face: odd numbers of nodes, unequal hosts, and tensors of
// several blocks.
TEST(Conformance, UcxServesAnyLayout) {
  for (const std::vector<int>& hosts :
       {std::vector{0, 1, 2, 3, 4, 5, 6}, {0, 0, 1, 1, 1, 2, 2}, {0, 1, 1, 1, 2}}) {
    Backend backend = FindBackend("ucx_hosts");
    backend.transport = "auto";
    backend.adjust = [&](JobConfig& config) { config.host = Concat(hosts[config.rank]); };
    RunRanks(backend, hosts.size(), [](Rank& self) {
      EXPECT_EQ(self.comm->transport(), std::string("ucx"));
      AllReducesAnySizeAndLeavesTheInput(self);
      GathersUnevenLengthsOnAnyAxis(self);
      AllToAllTakesUnevenSplits(self);
      ReduceScatterTakesUnevenSplits(self);
      BroadcastsFromEveryRoot(self);
    });
  }
}

TEST(Conformance, UcxMovesTensorsOfSeveralBlocks) {
  for (const char* name : {"ucx_workers", "ucx_hosts"}) {
    RunRanks(FindBackend(name), 3, [](Rank& self) {
      constexpr int64_t kCount = 3 * 750001;
      const Operand own = self.InPlace(Pattern(self.rank, kCount));
      Operand result;
      const Allocator into = self.Into(result, DType::kInt32);
      self.comm->ReduceScatter(DType::kInt32, own, {}, ReduceOp::kSum, into);
      const int64_t third = kCount / 3, first = self.rank * third;
      EXPECT_EQ(self.Get<int32_t>(result.output, third), SumOfPatterns(3, third, first));
      self.comm->AllGather(DType::kInt32, {result.output, nullptr, {third}}, 0, into);
      EXPECT_EQ(self.Get<int32_t>(result.output, kCount), SumOfPatterns(3, kCount));
      self.comm->AllToAll(DType::kInt32, own, {}, into);
      EXPECT_EQ(self.Get<int32_t>(At(result.output, 8 * third), third), Pattern(2, third, first));
      const Operand small = self.InPlace(Pattern(self.rank, 5));
      self.comm->AllReduce(DType::kInt32, {small, own, self.InPlace(Ints{})}, ReduceOp::kSum);
      EXPECT_EQ(self.Get<int32_t>(small.output, 5), SumOfPatterns(3, 5));
      EXPECT_EQ(self.Get<int32_t>(own.output, kCount), SumOfPatterns(3, kCount));
    });
  }
}

}  // namespace
}  // namespace collective::testing
