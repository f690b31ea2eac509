// Calls that are started one by one and awaited together.
#include "native/core/batch.h"

#include <future>
#include <random>

#include "tests/native/on_gpus.h"

namespace collective::testing {
namespace {

// One rank's queue, and the tensors of its current batch.
class Step {
 public:
  explicit Step(Rank& self, const char* lane = "main")
      : Step(self, CallQueue::Start(std::move(self.comm)), lane) {}
  Step(Rank& self, std::shared_ptr<CallQueue> queue, const char* lane)
      : queue(std::move(queue)), self_(self), lane_(lane) {}

  // Starts a sum of each length. Unless it is `whole`, the batch's last call never comes.
  void Start(const std::vector<int>& lengths, bool whole = true, double timeout_seconds = 0) {
    batch = Batch::Open(queue->key(), lane_);
    tensors_.clear();
    for (int length : lengths) {
      const Operand tensor = self_.InPlace(std::vector<int32_t>(length, tensors_.size() + 1));
      tensors_.push_back(tensor);
      CallQueue::Task task{lane_, self_.memory->Options(queue->communicator()), nullptr, nullptr};
      task.options.deferred = tensors_.size() < lengths.size() || !whole;
      task.options.timeout_seconds = timeout_seconds;
      task.run = [tensor](Communicator& comm, const CallOptions& options) {
        comm.AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, options);
      };
      batch->Start(*queue, std::move(task), nullptr);
    }
  }

  void AwaitAndCheck() {
    const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
    auto ended = outcome->get_future();
    batch->WhenDone([outcome](const Error* error) {
      outcome->set_value(error ? std::optional(*error) : std::nullopt);
    });
    if (const auto error = ended.get()) throw *error;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const int64_t length = tensors_[i].shape[0];
      EXPECT_EQ(self_.Get<int32_t>(tensors_[i].output, length),
                std::vector<int32_t>(length, (i + 1) * self_.size));
      batch->TakeResult(i);
    }
    EXPECT_EQ(Batch::Find(queue->key(), lane_), nullptr);
  }

  const std::shared_ptr<CallQueue> queue;
  std::shared_ptr<Batch> batch;

 private:
  Rank& self_;
  const std::string lane_;
  std::vector<Operand> tensors_;
};

RANK_TEST(Batch, BatchesGiveEverySum, 3) {
  Step step(self);
  std::mt19937 random(0);
  for (int trial = 0; trial < 10; ++trial) {
    std::vector<int> lengths(1 + random() % 5);
    for (int& length : lengths) length = random() % 3 * 1000;
    step.Start(lengths);
    step.AwaitAndCheck();
  }
  step.queue->Close();
}

RANK_TEST(Batch, BatchesThatDifferFailOnceAndLeaveTheGroupUsable, 2) {
  Step step(self);
  step.Start(self.rank ? std::vector{5, 6, 7, 8} : std::vector{5, 9});
  EXPECT_ERROR(step.AwaitAndCheck(), kMismatch, "passed int32[9]");
  step.Start({3, 4});
  step.AwaitAndCheck();
  step.queue->Close();
}

TEST(Batch, NcclBatchesOfTwoLanesInterleave) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    const auto queue = CallQueue::Start(std::move(self.comm));
    InThreads(2, [&](int index) {
      Rank own{nullptr, Gpus().memory(self.rank), self.rank, 2};
      Step step(own, queue, index ? "left" : "right");
      for (int i = 0; i < 20; ++i) {
        step.Start({10 + index, 20, 30});
        step.AwaitAndCheck();
      }
    });
    queue->Close();
  });
}

TEST(Batch, NcclBatchesOfTwoGroupsShareAGpu) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    std::unique_ptr<Communicator> groups[] = {self.comm->Split(0, 0), self.comm->Split(0, 0)};
    InThreads(2, [&](int index) {
      Rank own{std::move(groups[index]), Gpus().memory(self.rank), self.rank, 2};
      Step step(own);
      for (int i = 0; i < 20; ++i) {
        step.Start({10, 20, 30});
        step.AwaitAndCheck();
      }
      step.queue->Close();
    });
  });
}

TEST(Batch, NcclBatchThatIsNeverCompletedEndsAnyway) {
  RunRanks(Gpus(), 2, [](Rank& self) {
    Step step(self);
    step.Start({10, 20}, /*whole=*/false);
    step.AwaitAndCheck();
    step.queue->Close();
  });
}

TEST(Batch, NcclBatchThatHangsTimesOut) {
  WithFault("hang", [](Rank& self) {
    Step step(self);
    step.Start({10, 20, 30}, /*whole=*/true, 1);
    EXPECT_ERROR(step.AwaitAndCheck(), kTimeout, "waited 1 s for NCCL");
    step.queue->Close();
  });
}

}  // namespace
}  // namespace collective::testing
