#include "native/core/call_queue.h"

#include <future>
#include <random>

#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

void WithQueues(int size, double patience, const std::function<void(int, CallQueue&)>& body) {
  auto comms = Job({}).Connect({std::vector<std::string>(size, "CPU:0")});
  InThreads(size, [&](int rank) {
    const auto queue = CallQueue::Start(std::move(comms[rank]), patience);
    body(rank, *queue);
    queue->Close();
    EXPECT_EQ(CallQueue::Find(queue->key()), nullptr);
  });
}

std::future<int> Sum(CallQueue& queue, const std::string& lane, int value,
                     std::function<bool()> cancelled = nullptr) {
  const auto total = std::make_shared<int>(value);
  const auto promise = std::make_shared<std::promise<int>>();
  const auto failure = std::make_shared<std::optional<Error>>();
  CallQueue::Task task{lane, {}, nullptr, nullptr};
  task.options.cancelled = std::move(cancelled);
  task.run = [total](Communicator& comm, const CallOptions& options) {
    comm.AllReduce(DType::kInt32, {{total.get(), total.get(), {}}}, ReduceOp::kSum, options);
  };
  task.done = [=](const Error* error) {
    if (error) *failure = *error;
    promise->set_value(*total);
  };
  auto result = promise->get_future().share();
  queue.Submit(std::move(task));
  return std::async(std::launch::deferred, [=] {
    result.wait();
    if (*failure) throw **failure;
    return result.get();
  });
}

TEST(CallQueue, LanesMatchHoweverTheyInterleave) {
  constexpr int kLanes = 5, kCalls = 300;
  WithQueues(3, 60, [](int rank, CallQueue& queue) {
    std::mt19937 random(rank);
    std::vector<int> lanes, made(kLanes);
    for (int i = 0; i < kCalls; ++i) lanes.push_back(i % kLanes);
    std::shuffle(lanes.begin(), lanes.end(), random);
    std::vector<std::pair<int, std::future<int>>> calls;
    for (int lane : lanes) {
      const int value = 1000 * lane + made[lane]++;
      calls.emplace_back(value, Sum(queue, Concat("lane ", lane), value));
      if (random() % 20 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    for (auto& [value, total] : calls) EXPECT_EQ(total.get(), 3 * value);
  });
}

TEST(CallQueue, LanesThatNeverMatchAreAMismatch) {
  WithQueues(2, 0.1, [](int rank, CallQueue& queue) {
    EXPECT_ERROR(Sum(queue, rank ? "left" : "right", 1).get(), kMismatch,
                 "in right; rank 0 (CPU:0) in left");
    EXPECT_EQ(Sum(queue, "both", 1).get(), 2);
  });
}

TEST(CallQueue, AQueuedCallCanBeCancelledBehindAWaitingOne) {
  std::promise<void> cancelled;
  WithQueues(2, 60, [&](int rank, CallQueue& queue) {
    if (rank == 1) cancelled.get_future().wait();
    auto first = Sum(queue, "a", 1);
    if (rank == 0) {
      EXPECT_ERROR(Sum(queue, "b", 1, [] { return true; }).get(), kCancelled, "cancelled");
      cancelled.set_value();
    }
    EXPECT_EQ(first.get(), 2);
  });
}

TEST(CallQueue, ACancelledCallEndsAGroupOfSeveralWorkers) {
  RunRanks(FindBackend("shm_workers"), 2, [](Rank& self) {
    const auto queue = CallQueue::Start(std::move(self.comm));
    if (self.rank == 0) {
      EXPECT_ERROR(Sum(*queue, "a", 1, [] { return true; }).get(), kCancelled, "cancelled");
    }
    EXPECT_ERROR(Sum(*queue, "a", 1).get(), kAborted, "rank 0 aborted the group: its step failed");
    queue->Close();
  });
}

// The thread that finished a barrier.
std::future<std::thread::id> Barrier(CallQueue& queue) {
  const auto promise = std::make_shared<std::promise<std::thread::id>>();
  CallQueue::Task task{"a", {}, nullptr, nullptr};
  task.run = [](Communicator& comm, const CallOptions& options) { comm.Barrier(options); };
  task.done = [promise](const Error*) { promise->set_value(std::this_thread::get_id()); };
  queue.Submit(std::move(task));
  return promise->get_future();
}

TEST(CallQueue, ACallSkipsTheQueueOnlyIfItsPeersAreThere) {
  std::promise<void> submitted;
  RunRanks(FindBackend("shm_workers"), 2, [&](Rank& self) {
    const auto queue = CallQueue::Start(std::move(self.comm));
    if (self.rank == 1) submitted.get_future().wait();
    auto finisher = Barrier(*queue);
    if (self.rank == 0) submitted.set_value();
    const bool inline_call = finisher.get() == std::this_thread::get_id();
    // Rank 1 may itself be too early, if rank 0's queue has not yet offered the call again.
    EXPECT_TRUE(!inline_call || self.rank == 1);
    int inline_calls = 0;
    for (int i = 0; i < 200; ++i)
      inline_calls += Barrier(*queue).get() == std::this_thread::get_id();
    EXPECT_TRUE(Sum(*queue, "a", inline_calls).get() > 0);
    queue->Close();
  });
}

TEST(CallQueue, HurriedAndQueuedCallsKeepTheirOrder) {
  for (int size : {2, 3}) {
    RunRanks(FindBackend("shm_workers"), size, [](Rank& self) {
      const auto queue = CallQueue::Start(std::move(self.comm));
      std::mt19937 random(self.rank);
      std::vector<std::future<int>> calls;
      int checked = 0;
      for (int i = 0; i < 400; ++i) {
        // Around the time for which a hurried call waits.
        if (random() % 4 == 0)
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 1500));
        calls.push_back(Sum(*queue, "a", i));
        if (random() % 3 && i != 399) continue;
        for (; checked <= i; ++checked) EXPECT_EQ(calls[checked].get(), self.size * checked);
      }
      queue->Close();
    });
  }
}

TEST(CallQueue, ClosingAQueueFailsItsCalls) {
  auto comms = Job({}).Connect({{"CPU:0", "CPU:1"}});
  const auto queue = CallQueue::Start(std::move(comms[0]));
  auto waiting = Sum(*queue, "a", 1), queued = Sum(*queue, "a", 1);
  queue->Close();
  EXPECT_ERROR(waiting.get(), kPeerFailed, "has left");
  EXPECT_ERROR(queued.get(), kPeerFailed, "has left");
  EXPECT_ERROR(Sum(*queue, "a", 1).get(), kAborted, "closed");
}

}  // namespace
}  // namespace collective::testing
