// Errors name the worker at fault and the cause, by whichever road they come.
#include <filesystem>
#include <future>
#include <thread>

#include "native/control/session.h"
#include "native/core/call_queue.h"
#include "tests/native/on_gpus.h"

namespace collective::testing {
namespace {

constexpr std::nullopt_t kNobody = std::nullopt;

// In these groups worker 1 has ranks 2 and 3, so a rank cannot pass for a worker.
PAIRS_TEST(Blame, AMismatchBlamesTheFirstWorkerThatDiffers) {
  CallOptions options;
  options.label = self.rank == 3 ? "odd" : "even";
  EXPECT_FAULT(self.comm->Barrier(options), kMismatch, 1);
  options = {};
  options.site = {7, self.rank == 2};
  EXPECT_FAULT(self.comm->Barrier(options), kMismatch, 1);
  EXPECT_EQ(self.comm->instance_key(), 2);
}

PAIRS_TEST(Blame, BadArgumentsBlameTheirWorker) {
  for (int odd : {1, 2}) {
    CallOptions options;
    if (self.rank == odd) options.problem = "it is wrong";
    EXPECT_FAULT(self.comm->Barrier(options), kInvalid, odd / 2);
  }
}

PAIRS_TEST(Blame, AnAbortBlamesItsWorker) {
  if (self.rank == 3) self.comm->Abort("enough");
  EXPECT_FAULT(self.comm->Barrier(), kAborted, 1);
  EXPECT_FAULT(throw self.comm->Failure().value(), kAborted, 1);
}

PAIRS_TEST(Blame, ASubgroupBlamesByTheJobsRanks) {
  const auto reversed = self.comm->Split(self.rank % 2, -self.rank);
  CallOptions options;
  options.label = Concat(self.rank);
  EXPECT_FAULT(reversed->Barrier(options), kMismatch, 0);
  self.comm->Barrier();
  if (reversed->rank() == 0) reversed->Abort("enough");
  EXPECT_FAULT(reversed->Barrier(), kAborted, 1);
  self.comm->Barrier();
}

PAIRS_TEST(Blame, ARankThatLeavesBlamesItsWorker) {
  self.comm->Barrier();
  if (self.rank != 3) EXPECT_FAULT(self.comm->Barrier(), kLeft, 1);
}

PAIRS_TEST(Blame, ATimeoutBlamesTheFirstWorkerThatIsMissing) {
  const auto side = self.comm->Split(0, 0);
  CallOptions options;
  options.timeout_seconds = 1;
  if (self.rank != 3) EXPECT_FAULT(self.comm->Barrier(options), kTimeout, 1);
  side->Barrier();
  EXPECT_FAULT(self.comm->Barrier(), kTimeout, 1);
}

PAIRS_TEST(Blame, AFailedAllocationBlamesItsWorker) {
  Operand result;
  const Allocator fails = [](const Shape&) -> void* { throw std::length_error("no room"); };
  const auto gather = [&](const Allocator& into) {
    self.comm->AllGather(DType::kFloat32, self.InPlace(std::vector<float>(2)), 0, into,
                         self.Options());
  };
  if (self.rank == 2) {
    EXPECT_THROW(gather(fails), std::length_error);
  }
  EXPECT_FAULT(gather(self.Into(result, DType::kFloat32)), kAborted, 1);
}

PAIRS_TEST(Blame, ACancelledCallBlamesItsWorker) {
  const auto side = self.comm->Split(0, 0);
  CallOptions options;
  options.cancelled = [] { return true; };
  if (self.rank == 2 && self.handshakes_over_ucx) {
    // It withdraws only from the wait for its own node.
    EXPECT_EQ(CaughtError([&] { self.comm->Barrier(options); }).value().worker(), 1);
  } else if (self.rank == 2) {
    EXPECT_FAULT(self.comm->Barrier(options), kCancelled, 1);
  }
  side->Barrier();
}

PAIRS_TEST(Blame, ALongReasonIsCutBetweenCharacters) {
  // With each padding, the limit falls on another byte of the character.
  for (const char* padding : {"", "x", "xx"}) {
    const auto part = self.comm->Split(0, 0);
    std::string reason = padding;
    for (int i = 0; i < 2000; ++i) reason += "€";
    if (self.rank == 3) part->Abort(reason);
    const Error error = CaughtError([&] { part->Barrier(); }).value();
    const std::string message = error.what();
    EXPECT_TRUE(error.worker() == 1 && message.size() > 1700 && message.size() < 2200);
    EXPECT_EQ(message.substr(message.size() - 6), "€€");
  }
}

// The launcher takes the first worker that is no victim for the cause of a failure.
TEST(Blame, AWorkerIsNoVictimOfItsOwnOtherReplica) {
  const auto victim = std::filesystem::temp_directory_path() / Concat("victim-", getpid());
  setenv("COLLECTIVE_VICTIM_FILE", victim.c_str(), 1);
  const auto comms = Job({}).Connect({{"CPU:0", "CPU:1"}});
  comms[1]->Abort("enough");
  EXPECT_FAULT(comms[0]->Barrier(), kAborted, 0);
  EXPECT_FALSE(std::filesystem::exists(victim));
  RunRanks(FindBackend("shm_workers"), 2, [](Rank& self) {
    if (self.rank == 0) EXPECT_FAULT(self.comm->Barrier(), kLeft, 1);
  });
  unsetenv("COLLECTIVE_VICTIM_FILE");
  EXPECT_TRUE(std::filesystem::remove(victim));
}

void Barrier(CallQueue& queue, const std::string& lane) {
  const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
  auto ended = outcome->get_future();
  queue.Submit({lane,
                {},
                [](Communicator& comm, const CallOptions& options) { comm.Barrier(options); },
                [outcome](const Error* error) {
                  outcome->set_value(error ? std::optional(*error) : std::nullopt);
                }});
  if (const auto error = ended.get()) throw *error;
}

PAIRS_TEST(Blame, QueuesBlameAnotherLaneAndNobodyOnceClosed) {
  const auto side = self.comm->Split(0, 0);
  const auto queue = CallQueue::Start(std::move(self.comm), 0.1);
  EXPECT_FAULT(Barrier(*queue, self.rank == 2 ? "left" : "right"), kMismatch, 1);
  side->Barrier();
  queue->Close();
  EXPECT_FAULT(Barrier(*queue, "left"), kClosed, kNobody);
}

TEST(Blame, NcclFaultsBlameAWorkerOnlyIfItIsKnown) {
  FromSimulator<void()>("simulator_set");
  for (const char* backend : {"nccl_workers", "nccl_hosts"}) {
    for (const bool hangs : {true, false}) {
      RunRanks(FindBackend(backend), 2, [&](Rank& self) {
        self.comm->Barrier();
        const Simulated fault("FAULT", hangs ? "hang" : "error");
        if (hangs) EXPECT_FAULT(SumOnes(self, *self.comm, 1), kTimeout, kNobody);
        if (!hangs) EXPECT_FAULT(SumOnes(self, *self.comm), kSystem, 1);
      });
    }
  }
}

TEST(Blame, NcclSelfCheckBlamesTheWorkerWithTheWrongSum) {
  const Simulated fault("FAULT", "corrupt");
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    Job job({rank, 2, address.text, "", 60});
    EXPECT_FAULT(job.Connect({{Gpus().device(rank)}, "nccl"}), kSystem, 1);
  });
}

TEST(Blame, StartUpBlamesWhoIsMissingOrTurnedAway) {
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    if (rank == 0) {
      EXPECT_FAULT(Job({0, 3, address.text, "", 2}), kTimeout, 2);
    } else {
      EXPECT_FAULT(Job({2, 3, address.text, "other", 30}), kInvalid, 2);
      EXPECT_FAULT(Job({1, 3, address.text, "", 30}), kLeft, 0);
    }
  });
  InThreads(2, [&](int rank) {
    if (rank == 0) EXPECT_FAULT(Job({0, 3, address.text, "", 30}), kLeft, 2);
    if (rank == 1) EXPECT_FAULT(Job({2, 3, address.text, "", 2}), kTimeout, 1);
  });
  EXPECT_FAULT(Job({1, 2, address.text, "", 0.1}), kTimeout, 0);
  EXPECT_FAULT(Job({1, 2, "127.0.0.1", "", 1}), kInvalid, 1);
  EXPECT_FAULT(Job({1, 2, address.text, "", 30}, [] { return true; }), kCancelled, 1);
}

TEST(Blame, ConnectingBlamesTheWorkerWithOtherSettings) {
  const ReservedAddress address;
  InThreads(3, [&](int rank) {
    Job job({rank, 3, address.text, "", 30});
    const bool odd = rank == 2;
    EXPECT_FAULT(job.Connect({{"CPU:0"}, odd ? "ucx" : "shm"}), kMismatch, 2);
    EXPECT_FAULT(job.Connect({{"CPU:0"}, "shm", odd ? -1.0 : 1.0}), kInvalid, 2);
    EXPECT_FAULT(job.Connect({std::vector<std::string>(!odd, "CPU:0")}), kInvalid, 2);
    if (!odd) EXPECT_FAULT(job.Exchange(""), kLeft, 2);
  });
}

// One worker comes to the rendezvous and then sends no heartbeat, or hangs up.
TEST(Blame, ALostWorkerIsBlamedAsSilentOrLeft) {
  for (const bool hangs_up : {false, true}) {
    const ReservedAddress address;
    std::atomic<int> waiting{2};
    InThreads(3, [&](int rank) {
      JobConfig config{rank, 3, address.text, "", 30};
      config.patience.heartbeat_seconds = 2;
      if (rank == 2) {
        const control::Membership idle = control::Rendezvous(config, Wait(30));
        while (waiting && !hangs_up) std::this_thread::sleep_for(kPollInterval);
        return;
      }
      if (hangs_up) EXPECT_FAULT(Job{config}, kLeft, 2);
      if (!hangs_up) EXPECT_FAULT(Job{config}, kSilent, 2);
      --waiting;
    });
  }
}

TEST(Blame, LastWordsBlameTheirWorkerAndAreCutBetweenCharacters) {
  std::string words = "x";
  for (int i = 0; i < 2000; ++i) words += "é";
  const ReservedAddress address;
  InThreads(2, [&](int rank) {
    const JobConfig config{rank, 2, address.text, "", 30};
    if (rank == 1) {
      const control::Membership member = control::Rendezvous(config, Wait(30));
      member.link->Send(control::Message::kGoodbye, Blame(1, ErrorKind::kPeerFailed, words));
      while (!member.link->delivered()) member.link->Flush();
      return;
    }
    const Error error = CaughtError([&] { Job{config}; }).value();
    EXPECT_TRUE(error.cause() == Cause::kLeft && error.worker() == 1);
    EXPECT_EQ(error.what(), "rank 1 " + words.substr(0, control::kMaxReasonBytes - 1));
  });
}

}  // namespace
}  // namespace collective::testing
