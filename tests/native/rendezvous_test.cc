#include "native/control/socket.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

TEST(Rendezvous, JobsFollowOneAnotherOnOneAddress) {
  const ReservedAddress address;
  InThreads(3, [&](int rank) {
    std::vector<Job> jobs;
    for (int i = 0; i < 5; ++i) jobs.emplace_back(JobConfig{rank, 3, address.text, "", 30});
    for (Job& job : jobs) {
      EXPECT_TRUE((job.Exchange(Concat(rank)) == std::vector<std::string>{"0", "1", "2"}));
      EXPECT_EQ(job.local_rank(), rank);
    }
  });
}

TEST(Rendezvous, WorkersExchangeMoreThanAFrame) {
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    const std::string large(9 << 20, 'x');
    EXPECT_EQ(Job({rank, 2, address.text, "", 60}).Exchange(rank ? large : "").at(1), large);
  });
}

TEST(Rendezvous, TheStartUpDeadlineNamesWhoIsMissing) {
  const ReservedAddress address;
  const std::string missing = "rank 2 did not connect to " + address.text;
  InThreads(2, [&](int rank) {
    if (rank == 0) {
      EXPECT_ERROR(Job({0, 3, address.text, "", 1}), kTimeout, missing);
    } else {
      EXPECT_ERROR(Job({1, 3, address.text, "", 30}), kPeerFailed, missing);
    }
  });
  EXPECT_ERROR(Job({1, 2, address.text, "", 0.1}), kTimeout,
               "rank 0 was not found at " + address.text);
}

TEST(Rendezvous, RankZeroIsFoundAtAnotherAddress) {
  const ReservedAddress expected, unused, real;
  InThreads(2, [&](int rank) {
    JobConfig config{rank, 2, rank == 0 ? real.text : expected.text, "", 30};
    config.other_addresses = {unused.text, real.text};
    EXPECT_EQ(Job(config).Exchange("").size(), 2);
  });
}

TEST(Rendezvous, BadSettingsAreNamed) {
  EXPECT_ERROR(Job({2, 2, "127.0.0.1:1", "", 1}), kInvalid, "rank 2 is not one of 2");
  EXPECT_ERROR(Job({0, 2, "127.0.0.1", "", 1}), kInvalid, "host:port");
  EXPECT_ERROR(Job({}).Connect({{"CPU:0"}, "pigeon"}), kInvalid, "'pigeon'");
  const ReservedAddress address;
  const Descriptor taken = control::Listen(address.text);
  EXPECT_ERROR(Job({0, 2, address.text, "", 1}), kSystem, "cannot listen on " + address.text);
}

TEST(Rendezvous, ManyMoreRanksThanCores) {
  for (const char* name : {"shm_threads", "ucx_hosts"})
    RunRanks(FindBackend(name), 32, [](Rank& self) {
      for (size_t count : {1, 1, 1, 200000}) {
        const Operand tensor = self.InPlace(std::vector<int32_t>(count, self.rank));
        self.comm->AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum);
        EXPECT_EQ(self.Get<int32_t>(tensor.output, count), std::vector<int32_t>(count, 31 * 16));
      }
    });
}

}  // namespace
}  // namespace collective::testing
