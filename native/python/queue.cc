#include "native/python/queue.h"

#include <pybind11/stl.h>

#include <future>

#include "native/core/call_queue.h"
#include "native/python/ctrl_c.h"
#include "native/python/errors.h"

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
    queue_ =
        CallQueue::Start(std::move(communicator), CallQueue::kPatienceSeconds, CtrlCSince, key_);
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
}

}  // namespace collective::python
