#include "native/python/queue.h"

#include <pybind11/stl.h>

#include <condition_variable>
#include <future>

#include "native/core/call_queue.h"
#include "native/python/ctrl_c.h"
#include "native/python/errors.h"
#include "native/python/exit_hooks.h"

namespace collective::python {
namespace {

namespace py = pybind11;
using namespace py::literals;

// Hands a communicator over to the TensorFlow ops, for as long as this object lives.
class QueueOwner {
 public:
  explicit QueueOwner(std::shared_ptr<Communicator> communicator) {
    Reopen(std::move(communicator));
  }
  ~QueueOwner() { Close(); }

  int64_t key() const { return key_; }

  std::shared_ptr<CallQueue> queue() const {
    if (!queue_) throw CallQueue::Closed();
    return queue_;
  }

  // Existing graphs then use the new communicator.
  void Reopen(std::shared_ptr<Communicator> communicator) {
    Close();
    queue_ = CallQueue::Start(std::move(communicator), CallQueue::kPatienceSeconds, CtrlCSince,
                              key_, IsMainLane);
    key_ = queue_->key();
  }

  std::optional<Error> Failure() const {
    return queue_ ? queue_->communicator().Failure() : CallQueue::Closed();
  }
  bool has_ended() const { return Failure().has_value(); }
  py::object failure() const {
    const std::optional<Error> error = Failure();
    return error ? ToException(*error) : py::none();
  }

  void Abort(const Text& reason) {
    if (queue_) queue_->communicator().Abort(ToMessage(reason));
  }

  void Close() {
    auto queue = std::move(queue_);
    const WithoutGil release;
    if (queue) queue->Close();
    queue.reset();
  }

 private:
  std::shared_ptr<CallQueue> queue_;
  int64_t key_ = 0;
};

struct Answer {
  std::vector<std::string> messages;
  std::optional<Error> failure;
};

std::future<Answer> StartExchange(CallQueue& queue, std::string message, const std::string& lane,
                                  const std::string& label) {
  const auto state = std::make_shared<std::pair<Answer, std::promise<Answer>>>();
  auto answer = state->second.get_future();
  CallQueue::Task task{lane, {}, nullptr, nullptr};
  task.options.label = label;
  task.run = [state, message = std::move(message)](Communicator& communicator,
                                                   const CallOptions& options) {
    state->first.messages = communicator.Exchange(message, options);
  };
  task.done = [state](const Error* error) {
    if (error) state->first.failure = *error;
    state->second.set_value(std::move(state->first));
  };
  queue.Submit(std::move(task));
  return answer;
}

// The calls that the exchange op would make on each of a worker's replicas, of which all but the
// first send nothing. The queues see to the deadline and to Ctrl-C.
std::vector<py::bytes> ExchangeOnQueues(const std::vector<QueueOwner*>& owners, std::string message,
                                        const std::string& lane, const std::string& label) {
  std::vector<std::shared_ptr<CallQueue>> queues;
  for (const QueueOwner* owner : owners) queues.push_back(owner->queue());
  std::vector<Answer> answers;
  {
    const WithoutGil release;
    std::vector<std::future<Answer>> pending;
    for (const auto& queue : queues) {
      pending.push_back(StartExchange(*queue, std::exchange(message, ""), lane, label));
    }
    for (auto& each : pending) answers.push_back(each.get());
    queues.clear();
  }
  for (const Answer& answer : answers) {
    if (answer.failure) throw *answer.failure;
  }
  return {answers.at(0).messages.begin(), answers.at(0).messages.end()};
}

// One worker's side of a roll call. Its calls stay in the queues after it has stopped waiting,
// because on UCX they cannot be withdrawn. They then tell the others that it has gone on.
struct Attendance {
  std::mutex mutex;
  std::condition_variable changed;
  size_t unfinished = 0;
  bool has_met = false, has_gone_on = false, all_came = true;
  std::optional<Error> failure;
};

CallQueue::Task RollCallTask(const std::shared_ptr<Attendance>& state, const std::string& lane,
                             bool is_dispensable) {
  CallQueue::Task task{lane, {}, nullptr, nullptr};
  task.may_hurry = false;
  task.may_linger = is_dispensable;
  task.run = [state, is_dispensable](Communicator& communicator, const CallOptions& options) {
    const auto is_present = [&] {
      const std::lock_guard lock(state->mutex);
      return state->has_met = !state->has_gone_on;
    };
    const bool all_came = communicator.RollCall(is_present, is_dispensable, options);
    const std::lock_guard lock(state->mutex);
    state->all_came &= all_came;
  };
  task.done = [state](const Error* error) {
    const std::lock_guard lock(state->mutex);
    if (error) state->failure = *error;
    --state->unfinished;
    state->changed.notify_all();
  };
  return task;
}

// Returns whether all workers make this call next. With no `patience_seconds` it waits as any call
// does. With some, it gives false after so long.
bool RollCallOnQueues(const std::vector<QueueOwner*>& owners, const std::string& lane,
                      const std::string& label, std::optional<double> patience_seconds) {
  std::vector<std::shared_ptr<CallQueue>> queues;
  for (const QueueOwner* owner : owners) queues.push_back(owner->queue());
  const auto state = std::make_shared<Attendance>();
  state->unfinished = queues.size();
  const WithoutGil release;
  for (const auto& queue : std::exchange(queues, {})) {
    CallQueue::Task task = RollCallTask(state, lane, patience_seconds.has_value());
    task.options.label = label;
    queue->Submit(std::move(task));
  }
  std::unique_lock lock(state->mutex);
  const auto has_ended = [&] { return state->unfinished == 0; };
  const std::chrono::duration<double> patience(
      patience_seconds.value_or(CallQueue::kYearsInSeconds));
  state->has_gone_on = !state->changed.wait_for(lock, patience, has_ended) && !state->has_met;
  if (state->has_gone_on) return false;
  state->changed.wait(lock, has_ended);
  if (state->failure) throw *state->failure;
  return state->all_came;
}

}  // namespace

void BindQueue(py::module_& module) {
  py::class_<QueueOwner>(module, "_Queue")
      .def(py::init<std::shared_ptr<Communicator>>(), "communicator"_a)
      .def_property_readonly("key", &QueueOwner::key)
      .def_property_readonly("has_ended", &QueueOwner::has_ended)
      .def_property_readonly("failure", &QueueOwner::failure)
      .def("reopen", &QueueOwner::Reopen, "communicator"_a)
      .def("abort", &QueueOwner::Abort, "reason"_a)
      .def("close", &QueueOwner::Close);
  module.def("_exchange", ExchangeOnQueues, "queues"_a, "message"_a, "lane"_a, "label"_a);
  module.def("_roll_call", RollCallOnQueues, "queues"_a, "lane"_a, "label"_a, "patience_seconds"_a);
}

}  // namespace collective::python
