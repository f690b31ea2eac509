#include "native/core/reduce.h"

#include <cmath>
#include <random>

#include "native/core/half.h"
#include "tests/native/ranks.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace collective::testing {
namespace {

template <typename Half>
void CheckRounding(uint16_t infinity) {
  Half low, high;
  for (low.bits = 0; low.bits + 1 < infinity; ++low.bits) {
    high.bits = low.bits + 1;
    const float middle = float(low) + (float(high) - float(low)) / 2;
    EXPECT_EQ(Half(float(low)).bits, low.bits);
    EXPECT_EQ(Half(-float(low)).bits, (low.bits | 0x8000));
    EXPECT_EQ(Half(middle).bits, (low.bits % 2 ? high : low).bits);
    EXPECT_EQ(Half(std::nextafter(middle, 0.0f)).bits, low.bits);
    EXPECT_EQ(Half(std::nextafter(middle, INFINITY)).bits, high.bits);
  }
  EXPECT_TRUE(std::isinf(float(Half(INFINITY))) && std::isnan(float(Half(NAN))));
}

TEST(Reduce, HalfPrecisionRoundsToNearestEven) {
  CheckRounding<Float16>(0x7c00);
  CheckRounding<BFloat16>(0x7f80);
  EXPECT_TRUE(Float16(1.0f).bits == 0x3c00 && Float16(0x1p-24f).bits == 1);
  EXPECT_TRUE(Float16(65519.0f).bits == 0x7bff && Float16(65520.0f).bits == 0x7c00);
}

TEST(Reduce, HalfPrecisionAccumulatesInFloat32) {
  const Float16 big(2048.0f), one(1.0f);
  const void* inputs[] = {&big, &one, &one};
  Float16 total;
  FindReducer(DType::kFloat16, ReduceOp::kSum)(&total, inputs, 3, 1);
  EXPECT_EQ(float(total), 2050);
}

TEST(Reduce, NanWinsInMinAndMax) {
  const float left[] = {NAN, 1}, right[] = {1, NAN};
  const void* inputs[] = {left, right};
  for (ReduceOp op : {ReduceOp::kMin, ReduceOp::kMax}) {
    float result[2];
    FindReducer(DType::kFloat32, op)(result, inputs, 2, 2);
    EXPECT_TRUE(std::isnan(result[0]) && std::isnan(result[1]));
  }
}

TEST(Reduce, InstructionSetsGiveTheSameBits) {
  if (BestInstructionSet() == InstructionSet::kBaseline) Skip("this processor has only one");
  constexpr size_t kCount = 1237;
  std::mt19937 random(1);
  std::vector<std::vector<uint8_t>> buffers(3, std::vector<uint8_t>(16 * kCount));
  for (auto& buffer : buffers) {
    for (uint8_t& byte : buffer) byte = random() & 0xbf;  // No exponent is all ones.
  }
  const void* inputs[] = {buffers[0].data(), buffers[1].data(), buffers[2].data()};
  for (int code = 0; code < kNumDTypes * kNumReduceOps * 2; ++code) {
    const auto dtype = static_cast<DType>(code / 2 / kNumReduceOps);
    const auto op = static_cast<ReduceOp>(code / 2 % kNumReduceOps);
    if (!CanReduce(dtype, op)) continue;
    std::vector<uint8_t> plain(16 * kCount), best = plain;
    FindReducer(dtype, op, InstructionSet::kBaseline)(plain.data(), inputs, 2 + code % 2, kCount);
    FindReducer(dtype, op)(best.data(), inputs, 2 + code % 2, kCount);
    EXPECT_TRUE(plain == best) << NameOf(op) << " of " << NameOf(dtype);
  }
}

#if defined(__x86_64__)
TEST(Reduce, SubnormalNumbersSurviveAThreadThatFlushesThem) {
  RunRanks(FindBackend("shm_workers"), 2, [](Rank& self) {
    const unsigned mode = _mm_getcsr() | (self.rank ? 0x8040 : 0);  // As TensorFlow's threads do.
    _mm_setcsr(mode);
    uint32_t bits = 3;
    self.comm->AllReduce(DType::kFloat32, {{&bits, &bits, {}}}, ReduceOp::kSum, {});
    EXPECT_EQ(bits, 6);
    EXPECT_EQ((_mm_getcsr() & 0x8040), (mode & 0x8040));
  });
}
#endif

}  // namespace
}  // namespace collective::testing
