// What is particular to NCCL: streams, its own faults, and set-up.
#include <dlfcn.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "native/nccl/gpu.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

const Backend& Gpus() {
  static const Backend backend = FindBackend("nccl-threads");
  backend.require();
  return backend;
}

template <typename Signature>
Signature* FromSimulator(const char* name) {
  Gpus();
  void* function = dlsym(dlopen(nccl::Nccl().path.c_str(), RTLD_NOW), name);
  if (!function) throw Skip{"it needs the simulator"};
  return reinterpret_cast<Signature*>(function);
}

// Changes one of the simulator's settings for a while.
class Simulated {
 public:
  Simulated(const char* name, const char* value) : name_(name) { set_(name, value); }
  ~Simulated() { set_(name_, ""); }

 private:
  using Set = void(const char*, const char*);
  Set* const set_ = FromSimulator<Set>("simulator_set");
  const char* const name_;
};

std::vector<std::unique_ptr<Communicator>> ConnectTwo(double startup_seconds = 60) {
  return Job({0, 1, "", "", startup_seconds})
      .Connect({{Gpus().device(0), Gpus().device(1)}, "auto"});
}

void WithFault(const char* name, const std::function<void(Rank&)>& body) {
  auto comms = ConnectTwo();
  const Simulated fault("FAULT", name);
  InThreads(2, [&](int rank) {
    Rank self{std::move(comms[rank]), Gpus().memory(rank), rank, 2};
    body(self);
  });
}

void Sum(Rank& self, Communicator& comm, double timeout_seconds = 0) {
  const Operand tensor = self.InPlace(std::vector<int32_t>(100, 1));
  CallOptions options = self.memory->Options(comm);
  options.timeout_seconds = timeout_seconds;
  comm.AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, options);
  EXPECT(self.Get<int32_t>(tensor.output, 100) == std::vector<int32_t>(100, comm.size()));
}

TEST(NcclIsChosenForGpusAlone) {
  EXPECT(ConnectTwo()[0]->transport() == std::string("nccl"));
  Job job({});
  EXPECT(!job.Connect({{"GPU:0", "CPU:0"}})[0]->gpu());
  EXPECT(job.choice().reason.find("CPU:0, which is not a GPU") != std::string::npos);
  EXPECT_ERROR(job.Connect({{"GPU:0", "CPU:0"}, "nccl"}), kInvalid, "not a GPU");
  EXPECT_ERROR(job.Connect({{"GPU:999"}, "nccl"}), kInvalid, "has no GPU:999");
}

TEST(NcclRefusesToShareAGpuByAccident) {
  Gpus();
  if (std::getenv("NCCL_MULTI_RANK_GPU_ENABLE")) throw Skip{"sharing has been allowed"};
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    EXPECT_ERROR(Job({rank, 2, address.text, "", 60}).Connect({{"GPU:0"}}), kInvalid,
                 "rank 0 (GPU:0) and rank 1 (GPU:0) are on the same GPU");
  });
}

TEST(NcclSelfCheckFindsBrokenPeerAccess) {
  for (const auto& [name, kind, text] :
       {std::tuple{"corrupt", ErrorKind::kSystem, "rank 0 (GPU:1) got 2 from a sum that is 1"},
        {"hang", ErrorKind::kTimeout, "waited 0.5 s for NCCL"},
        {"stuck", ErrorKind::kTimeout, "NCCL_P2P_DISABLE=1"},
        {"error", ErrorKind::kSystem, "unhandled system error"}}) {
    const Simulated fault("FAULT", name);
    const std::string wrong = CheckError(
        [kind = kind] { ConnectTwo(kind == ErrorKind::kTimeout ? 0.5 : 60); }, kind, text);
    if (!wrong.empty()) ReportFailure(name, __LINE__, wrong);
  }
}

TEST(NcclKernelThatHangsTimesOut) {
  WithFault("hang", [](Rank& self) {
    EXPECT_ERROR(Sum(self, *self.comm, 1), kTimeout, "waited 1 s for NCCL");
  });
}

TEST(NcclAsynchronousErrorReachesEveryRank) {
  WithFault("error", [](Rank& self) {
    EXPECT_ERROR(Sum(self, *self.comm), kSystem, "rank 0 (GPU:1) got an error from NCCL");
    EXPECT_ERROR(Sum(self, *self.comm), kSystem, "told to fail");
  });
}

TEST(NcclCanBeAbortedFromAnotherThread) {
  WithFault("hang", [](Rank& self) {
    const auto aborter = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      self.comm->Abort("enough");
    });
    EXPECT_ERROR(Sum(self, *self.comm), kAborted, "enough");
  });
}

TEST(NcclGroupsOnOneGpuTakeTurns) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    std::unique_ptr<Communicator> groups[] = {self.comm->Split(0, 0),
                                              self.comm->Split(0, -self.rank)};
    InThreads(2, [&](int index) {
      Rank own{std::move(groups[index]), Gpus().memory(self.rank), self.rank, 2};
      for (int i = 0; i < 30; ++i) Sum(own, *own.comm);
    });
  });
}

TEST(NcclHandlesMoreThanItsScratchHolds) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    constexpr int64_t kCount = (6 << 20) + 6;
    for (ReduceOp op : {ReduceOp::kMin, ReduceOp::kMean}) {
      const Operand tensor =
          self.InPlace(std::vector<int16_t>(kCount, self.rank ? -30000 : -20000));
      self.comm->AllReduce(DType::kInt16, {tensor}, op, self.Options());
      EXPECT(self.Get<int16_t>(tensor.output, kCount) ==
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
      EXPECT(std::string(got.begin(), got.end()) == expected);
    }
  });
}

}  // namespace
}  // namespace collective::testing
