// How every transport must fail.
#include <thread>

#include "native/core/site.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

using std::chrono::milliseconds;

void Sum(Rank& self, Shape shape, DType dtype = DType::kFloat32, ReduceOp op = ReduceOp::kSum) {
  Operand tensor = self.InPlace(std::vector<float>(CountElements(shape), 1));
  tensor.shape = shape;
  self.comm->AllReduce(dtype, {tensor}, op, self.Options());
}

void ExpectUsable(Rank& self) {
  const Operand tensor = self.InPlace(std::vector<float>{1});
  self.comm->AllReduce(DType::kFloat32, {tensor}, ReduceOp::kSum, self.Options());
  EXPECT_EQ(self.Get<float>(tensor.output, 1)[0], self.size);
}

std::string Name(Rank& self, int rank) { return self.comm->group().members[rank].name; }

RANK_TEST(Fault, MismatchesFailOnEveryRank, 2, 3, 4) {
  const bool odd = self.rank == self.size - 1;
  const std::string last = Name(self, self.size - 1);
  EXPECT_ERROR(Sum(self, odd ? Shape{3, 2} : Shape{2, 3}), kMismatch,
               "all_reduce #1 in group 0 does not match: " + Name(self, 0) +
                   " passed float32[2,3], " + last + " passed float32[3,2].");
  EXPECT_ERROR(Sum(self, {odd ? 1 : 500000}), kMismatch,
               "float32[500000], " + last + " passed float32[1]");
  EXPECT_ERROR(Sum(self, {4}, odd ? DType::kInt32 : DType::kFloat32), kMismatch, "int32[4]");
  EXPECT_ERROR(Sum(self, {4}, DType::kFloat32, odd ? ReduceOp::kMax : ReduceOp::kSum), kMismatch,
               "asked for the max");
  EXPECT_ERROR(odd ? self.comm->Barrier() : Sum(self, {4}), kMismatch, last + " called barrier");

  Operand tensor = self.InPlace(std::vector<float>(6)), result;
  EXPECT_ERROR(self.comm->Broadcast(DType::kFloat32, tensor, odd, self.Options()), kMismatch,
               "named root 1");
  EXPECT_ERROR(self.comm->AllReduce(DType::kFloat32, std::vector(odd ? 1 : 2, tensor),
                                    ReduceOp::kSum, self.Options()),
               kMismatch, last + " passed only 1 tensor");
  tensor.shape = odd ? Shape{3, 2} : Shape{2, 3};
  EXPECT_ERROR(self.comm->AllGather(DType::kFloat32, tensor, 0, self.Into(result, DType::kFloat32),
                                    self.Options()),
               kMismatch, "float32[*,2]");
  ExpectUsable(self);
}

RANK_TEST(Fault, SitesDifferOnlyWithinOneGraph, 3) {
  const auto sum_at = [&](std::vector<Site> sites) {
    const Operand tensor = self.InPlace(std::vector<int32_t>{self.rank});
    CallOptions options = self.Options();
    options.site = sites[self.rank];
    self.comm->AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, options);
    EXPECT_EQ(self.Get<int32_t>(tensor.output, 1)[0], 3);
  };
  EXPECT_ERROR(sum_at({{}, {7, 0}, {7, 1}}), kMismatch,
               Name(self, 1) + " is at collective 1, but " + Name(self, 2) + " is at collective 2");
  EXPECT_ERROR(sum_at({{7, 2, 1, 0}, {8, 0}, {7, 2, 1, 1}}), kMismatch, "at collective 3.2");
  EXPECT_ERROR(sum_at({{7, 2, 1, 0}, {7, 3}, {7, 3}}), kMismatch, "at collective 4");
  sum_at({{7, 0}, {8, 1}, {}});
  sum_at({{7, 2, 1, 0}, {7, 2, 2, 1}, {7, 2, 1, 0}});
}

RANK_TEST(Fault, OneRanksBadArgumentsFailOnEveryRank, 2, 3) {
  const bool odd = self.rank == 1;
  Operand tensor = self.InPlace(std::vector<float>(6)), result;
  const Allocator into = self.Into(result, DType::kFloat32);
  EXPECT_ERROR(self.comm->Broadcast(DType::kFloat32, tensor, odd ? 9 : 0, self.Options()), kInvalid,
               "not valid on " + Name(self, 1) + ": root 9");
  EXPECT_ERROR(self.comm->AllGather(DType::kFloat32, tensor, odd, into, self.Options()), kInvalid,
               "has no axis 1");
  EXPECT_ERROR(self.comm->AllToAll(DType::kFloat32, tensor, Sizes(odd ? self.size : 0, 1), into,
                                   self.Options()),
               kInvalid, "do not add up to the 6 rows");
  ExpectUsable(self);
}

// UCX cannot take back a header that it has sent, so there the group ends instead.
RANK_TEST(Fault, ACancelledCallLeavesTheGroupUsableOrEnded, 2, 3) {
  const auto side = self.comm->Split(0, 0);
  const bool withdraws = !self.handshakes_over_ucx;
  const std::string cancelled = Name(self, 0) + " was cancelled";
  CallOptions options;
  options.cancelled = [] { return true; };
  if (self.rank == 0 && withdraws) {
    EXPECT_ERROR(self.comm->Barrier(options), kCancelled, "cancelled");
  } else if (self.rank == 0) {
    EXPECT_ERROR(self.comm->Barrier(options), kAborted, cancelled);
  }
  side->Barrier();
  if (withdraws) return ExpectUsable(self);
  EXPECT_ERROR(Sum(self, {1}), kAborted, cancelled);
}

RANK_TEST(Fault, ATimeoutNamesTheLateRank, 2, 3) {
  const auto side = self.comm->Split(0, 0);
  CallOptions options;
  options.timeout_seconds = 1;
  const std::string late = Name(self, 1);
  const std::string message = "waited 1 s for " + late + ". Last collectives: " + late +
                              ": finished split #1; " + Name(self, 0);
  if (self.rank != 1) {
    EXPECT_ERROR(self.comm->Barrier(options), kTimeout, message);
  }
  side->Barrier();
  EXPECT_ERROR(Sum(self, {1}), kTimeout, message);
}

RANK_TEST(Fault, AnAbortReachesEveryRank, 2, 4) {
  if (self.rank == 1) {
    std::this_thread::sleep_for(milliseconds(30));
    self.comm->Abort("out of coffee");
  }
  EXPECT_ERROR(Sum(self, {1}), kAborted, Name(self, 1) + " aborted the group: out of coffee");
}

RANK_TEST(Fault, ARankThatLeavesIsNamed, 2, 3) {
  ExpectUsable(self);
  if (self.rank == self.size - 1) return;
  EXPECT_ERROR(Sum(self, {1}), kPeerFailed, Name(self, self.size - 1) + " has left");
}

RANK_TEST(Fault, ARankMayLeaveAsSoonAsItsCallReturns, 3) {
  for (int trial = 0; trial < 6; ++trial) {
    const auto part = self.comm->Split(0, 0);
    const Operand tensor = self.InPlace(std::vector<int32_t>(trial < 3 ? 1 : 100000, self.rank));
    part->Broadcast(DType::kInt32, tensor, trial % 3, self.memory->Options(*part));
    EXPECT_EQ(self.Get<int32_t>(tensor.output, 1)[0], trial % 3);
  }
}

RANK_TEST(Fault, AFailedAllocationReachesEveryRank, 2, 3) {
  Operand result;
  const auto gather = [&](const Allocator& into) {
    self.comm->AllGather(DType::kFloat32, self.InPlace(std::vector<float>(2)), 0, into,
                         self.Options());
  };
  if (self.rank != 0) {
    EXPECT_ERROR(gather(self.Into(result, DType::kFloat32)), kAborted, "could not go on: no room");
    return;
  }
  EXPECT_THROW(gather([](const Shape&) -> void* { throw std::length_error("no room"); }),
               std::length_error);
}

}  // namespace
}  // namespace collective::testing
