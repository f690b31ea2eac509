// What is particular to NCCL: streams, its own faults, and set-up.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "native/core/half.h"
#include "tests/native/on_gpus.h"

namespace collective::testing {
namespace {

TEST(Nccl, IsChosenForGpusAlone) {
  EXPECT_EQ(ConnectTwo()[0]->transport(), std::string("nccl"));
  Job job({});
  EXPECT_FALSE(job.Connect({{"GPU:0", "CPU:0"}})[0]->gpu());
  EXPECT_TRUE(job.choice().reason.find("CPU:0, which is not a GPU") != std::string::npos);
  EXPECT_ERROR(job.Connect({{"GPU:0", "CPU:0"}, "nccl"}), kInvalid, "not a GPU");
  EXPECT_ERROR(job.Connect({{"GPU:999"}, "nccl"}), kInvalid, "has no GPU:999");
}

TEST(Nccl, RefusesToShareAGpuByAccident) {
  Gpus();
  if (std::getenv("NCCL_MULTI_RANK_GPU_ENABLE")) Skip("sharing has been allowed");
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    EXPECT_ERROR(Job({rank, 2, address.text, "", 60}).Connect({{"GPU:0"}}), kInvalid,
                 "rank 0 (GPU:0) and rank 1 (GPU:0) are on the same GPU");
  });
}

TEST(Nccl, GivesWayWhereAWorkerSplitsACard) {
  Gpus();
  if (std::getenv("NCCL_MULTI_RANK_GPU_ENABLE")) Skip("sharing has been allowed");
  Job job({});
  EXPECT_EQ(job.Connect({{"GPU:0", "GPU:0"}})[0]->transport(), std::string("shm"));
  EXPECT_TRUE(job.choice().reason.find("several replicas on GPU:0") != std::string::npos);
  EXPECT_ERROR(job.Connect({{"GPU:0", "GPU:0"}, "nccl"}), kInvalid, "are on the same GPU");
}

TEST(Nccl, SelfCheckFindsBrokenPeerAccess) {
  for (const auto& [name, kind, text] :
       {std::tuple{"corrupt", ErrorKind::kSystem, "rank 0 (GPU:1) got 2 from a sum that is 1"},
        {"hang", ErrorKind::kTimeout, "waited 0.5 s for NCCL"},
        {"stuck", ErrorKind::kTimeout, "NCCL_P2P_DISABLE=1"},
        {"error", ErrorKind::kSystem, "unhandled system error"}}) {
    const Simulated fault("FAULT", name);
    const auto connect = [kind = kind] { ConnectTwo(kind == ErrorKind::kTimeout ? 0.5 : 60); };
    EXPECT_TRUE(Throws(connect, kind, text)) << name;
  }
}

TEST(Nccl, KernelThatHangsTimesOut) {
  WithFault("hang", [](Rank& self) {
    EXPECT_ERROR(SumOnes(self, *self.comm, 1), kTimeout, "waited 1 s for NCCL");
  });
}

// The abort ends the peer's kernel too, which must not pass for a result.
TEST(Nccl, KernelThatAPeerAbortsIsAnError) {
  for (const char* backend : {"nccl_threads", "nccl_workers", "nccl_hosts"}) {
    FromSimulator<void()>("simulator_set");
    RunRanks(FindBackend(backend), 2, [](Rank& self) {
      self.comm->Barrier();
      const Simulated fault("FAULT", "hang");
      EXPECT_ERROR(SumOnes(self, *self.comm, self.rank ? 60 : 1), kTimeout, "waited 1 s for NCCL");
    });
  }
}

// The thread in the call is then stuck in CUDA, and only the watchdog can free it.
TEST(Nccl, TimesOutWhileCudaIsLocked) {
  WithFault("locked", [](Rank& self) {
    EXPECT_ERROR(SumOnes(self, *self.comm, 1), kTimeout, "waited 1 s for NCCL");
  });
}

TEST(Nccl, AbortThatHangsIsLeftBehind) {
  WithFault("abort_hangs", [](Rank& self) {
    self.comm->Abort("enough");
    EXPECT_ERROR(SumOnes(self, *self.comm), kAborted, "enough");
    self.comm.reset();
  });
}

TEST(Nccl, RankStaysUntilItsPeersHaveTheirResults) {
  for (const char* backend : {"nccl_threads", "nccl_workers", "nccl_hosts"}) {
    FromSimulator<void()>("simulator_set");
    RunRanks(FindBackend(backend), 2, [](Rank& self) {
      std::optional<Simulated> slow;
      if (self.rank == 1) slow.emplace("FAULT", "slow");
      const Operand tensor = self.InPlace(std::vector<int32_t>(8, 7 + self.rank));
      self.comm->Broadcast(DType::kInt32, tensor, 0, self.Options());
      EXPECT_EQ(self.Get<int32_t>(tensor.output, 1)[0], 7);
    });
  }
}

TEST(Nccl, AsynchronousErrorReachesEveryRank) {
  WithFault("error", [](Rank& self) {
    EXPECT_ERROR(SumOnes(self, *self.comm), kSystem, "rank 0 (GPU:1) got an error from NCCL");
    EXPECT_ERROR(SumOnes(self, *self.comm), kSystem, "told to fail");
  });
}

TEST(Nccl, CanBeAbortedFromAnotherThread) {
  WithFault("hang", [](Rank& self) {
    const auto aborter = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      self.comm->Abort("enough");
    });
    EXPECT_ERROR(SumOnes(self, *self.comm), kAborted, "enough");
  });
}

TEST(Nccl, GroupsOnOneGpuTakeTurns) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    std::unique_ptr<Communicator> groups[] = {self.comm->Split(0, 0),
                                              self.comm->Split(0, -self.rank)};
    InThreads(2, [&](int index) {
      Rank own{std::move(groups[index]), Gpus().memory(self.rank), self.rank, 2};
      for (int i = 0; i < 30; ++i) SumOnes(own, *own.comm);
    });
  });
}

TEST(Nccl, MeansOfHalvesDoNotOverflow) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    const Operand tensor = self.InPlace(std::vector(4, Float16(self.rank ? 60000.f : 40000.f)));
    Operand part;
    self.comm->ReduceScatter(DType::kFloat16, tensor, {}, ReduceOp::kMean,
                             self.Into(part, DType::kFloat16), self.Options());
    self.comm->AllReduce(DType::kFloat16, {tensor}, ReduceOp::kMean, self.Options());
    for (void* mean : {part.output, tensor.output})
      EXPECT_TRUE(std::abs(float(self.Get<Float16>(mean, 1)[0]) - 50000) <= 32);
  });
}

TEST(Nccl, FusesPacksOfAnySize) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    // In floats: more small ones than the scratch holds, with an empty one and large ones between.
    std::vector<int> sizes(8, (1 << 20) - 3);
    sizes.insert(sizes.begin() + 2, {1 << 20, 0, 1, (1 << 20) + 1});
    std::vector<Operand> pack;
    for (int size : sizes)
      pack.push_back(self.InPlace(std::vector<float>(size, pack.size() + self.rank)));
    self.comm->AllReduce(DType::kFloat32, pack, ReduceOp::kMean, self.Options());
    for (size_t i = 0; i < pack.size(); ++i)
      EXPECT_EQ(self.Get<float>(pack[i].output, sizes[i]), std::vector<float>(sizes[i], i + 0.5));
  });
}

// What has arrived on the sockets that were accepted at `address`. The system calls are made
// directly, because ThreadSanitizer objects to asking about other threads' descriptors.
uint64_t CountBytesReceived(const std::string& address) {
  uint64_t total = 0;
  for (int socket = 0; socket < 1024; ++socket) {
    sockaddr_in own{};
    tcp_info info{};
    socklen_t own_size = sizeof own, info_size = sizeof info;
    const bool is_there = syscall(SYS_getsockname, socket, &own, &own_size) == 0 &&
                          address == Concat("127.0.0.1:", ntohs(own.sin_port));
    if (is_there && syscall(SYS_getsockopt, socket, IPPROTO_TCP, TCP_INFO, &info, &info_size) == 0)
      total += info.tcpi_bytes_received;
  }
  return total;
}

TEST(Nccl, CallsAcrossHostsSendRank0OnlyHeartbeats) {
  constexpr int kRanks = 3, kHeartbeatBytes = 5, kHeartbeatsASecond = 2;
  const ReservedAddress address;
  const Backend& gpus = Gpus();
  InThreads(kRanks, [&](int rank) {
    JobConfig config{rank, kRanks, address.text, "", 60};
    config.host = Concat("host", rank);
    Rank self{std::move(Job(config).Connect({{gpus.device(rank)}, "nccl"})[0]), gpus.memory(rank),
              rank, kRanks};
    const Clock::time_point start = Clock::now();
    const uint64_t before = CountBytesReceived(address.text);
    for (int i = 0; i < 100; ++i) SumOnes(self, *self.comm);
    const uint64_t bytes = CountBytesReceived(address.text) - before;
    EXPECT_TRUE(before > 0);
    EXPECT_TRUE(bytes <= kRanks * kHeartbeatBytes * (kHeartbeatsASecond * SecondsSince(start) + 2));
    self.comm->Barrier();
  });
}

TEST(Nccl, HandlesMoreThanItsScratchHolds) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    constexpr int64_t kCount = (6 << 20) + 6;
    for (ReduceOp op : {ReduceOp::kMin, ReduceOp::kMean}) {
      const Operand tensor =
          self.InPlace(std::vector<int16_t>(kCount, self.rank ? -30000 : -20000));
      self.comm->AllReduce(DType::kInt16, {tensor}, op, self.Options());
      EXPECT_EQ(self.Get<int16_t>(tensor.output, kCount),
                std::vector<int16_t>(kCount, op == ReduceOp::kMin ? -30000 : -25000));
    }
    for (int64_t rows : {3, 2049}) {
      const int64_t width = (15 << 20) / rows;
      const Operand tensor{
          self.Put(std::vector<char>(rows * width, 'a' + self.rank)), nullptr, {rows, width}};
      Operand whole;
      self.comm->AllGather(DType::kInt8, tensor, 1, self.Into(whole, DType::kInt8), self.Options());
      std::string expected;
      for (int row = 0; row < rows; ++row)
        expected += std::string(width, 'a') + std::string(width, 'b');
      const auto got = self.Get<char>(whole.output, expected.size());
      EXPECT_EQ(std::string(got.begin(), got.end()), expected);
    }
  });
}

}  // namespace
}  // namespace collective::testing
