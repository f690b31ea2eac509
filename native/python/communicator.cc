#include "native/python/communicator.h"

#include <pybind11/stl.h>

#include "native/communicator.h"
#include "native/python/buffer.h"
#include "native/python/errors.h"

namespace collective::python {
namespace {

namespace py = pybind11;
using namespace py::literals;
using Timeout = std::optional<double>;

// The Python side of one call. Bad arguments do not raise here: they become the call's problem,
// which every rank then raises.
class PythonCall {
 public:
  PythonCall(Communicator& communicator, Timeout timeout) : communicator_(communicator) {
    options_.timeout_seconds = timeout.value_or(0);
    if (timeout && !(*timeout > 0)) options_.problem = "the timeout must be positive";
  }

  PythonCall(Communicator& communicator, py::handle tensor, uintptr_t stream, Timeout timeout)
      : PythonCall(communicator, timeout) {
    place_ = {communicator.gpu(), reinterpret_cast<void*>(stream)};
    Try([&] { input_ = Buffer::ToRead(tensor, place_); });
  }

  DType dtype() const { return input_.dtype; }
  Operand operand() const { return {input_.data, output_.data, input_.shape}; }
  py::object result() const { return output_.owner; }

  ReduceOp ParseOp(const std::string& name) {
    const auto op = FindReduceOp(name);
    if (!op) options_.problem = UnsupportedReduceOp(name);
    return op.value_or(ReduceOp::kSum);
  }

  // For calls whose result has the input's shape.
  void WriteTo(py::handle out) {
    Try([&] {
      output_ = out.is_none() ? Buffer::Allocate(input_.dtype, input_.shape, place_)
                              : Buffer::ToWrite(out, input_, place_);
    });
  }

  Allocator allocator() {
    return [this](const Shape& shape) {
      const WithGil acquire;
      output_ = Buffer::Allocate(input_.dtype, shape, place_);
      return output_.data;
    };
  }

  void Run(const std::function<void(const CallOptions&)>& body) {
    if (place_.gpu || place_.stream) Try([&] { OrderAfterProducers(); });
    RunInterruptibly([&](const std::function<bool()>& cancelled) {
      options_.cancelled = [&] {
        communicator_.AbortIfForsaken(IsMainThread);
        return cancelled();
      };
      body(options_);
    });
  }

 private:
  void OrderAfterProducers() {
    void* stream = place_.stream;
    for (void* named : {input_.stream, output_.stream}) {
      if (named && stream && named != stream)
        Fail(ErrorKind::kInvalid, "the tensors and `stream` name different streams");
      if (named) stream = named;
    }
    communicator_.OrderAfter(stream, options_);
  }

  template <typename Step>
  void Try(const Step& step) {
    if (!options_.problem.empty()) return;
    try {
      step();
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      options_.problem = error.what();
    } catch (const std::exception& error) {
      options_.problem = error.what();
    }
  }

  Communicator& communicator_;
  CallOptions options_;
  Place place_;
  Buffer input_, output_;
};

py::object AllReduce(Communicator& self, py::handle tensor, const std::string& op_name,
                     py::handle out, uintptr_t stream, Timeout timeout) {
  PythonCall call(self, tensor, stream, timeout);
  const ReduceOp op = call.ParseOp(op_name);
  call.WriteTo(out);
  call.Run(
      [&](const auto& options) { self.AllReduce(call.dtype(), {call.operand()}, op, options); });
  return out.is_none() ? call.result() : py::reinterpret_borrow<py::object>(out);
}

py::object Broadcast(Communicator& self, py::handle tensor, int root, py::handle out,
                     uintptr_t stream, Timeout timeout) {
  PythonCall call(self, tensor, stream, timeout);
  call.WriteTo(out);
  call.Run(
      [&](const auto& options) { self.Broadcast(call.dtype(), call.operand(), root, options); });
  return out.is_none() ? call.result() : py::reinterpret_borrow<py::object>(out);
}

py::object AllGather(Communicator& self, py::handle tensor, int axis, uintptr_t stream,
                     Timeout timeout) {
  PythonCall call(self, tensor, stream, timeout);
  call.Run([&](const auto& options) {
    self.AllGather(call.dtype(), call.operand(), axis, call.allocator(), options);
  });
  return call.result();
}

py::tuple AllToAll(Communicator& self, py::handle tensor, std::optional<Sizes> splits,
                   uintptr_t stream, Timeout timeout) {
  PythonCall call(self, tensor, stream, timeout);
  Sizes received;
  call.Run([&](const auto& options) {
    received = self.AllToAll(call.dtype(), call.operand(), splits.value_or(Sizes()),
                             call.allocator(), options);
  });
  return py::make_tuple(call.result(), received);
}

py::object ReduceScatter(Communicator& self, py::handle tensor, const std::string& op_name,
                         std::optional<Sizes> splits, uintptr_t stream, Timeout timeout) {
  PythonCall call(self, tensor, stream, timeout);
  const ReduceOp op = call.ParseOp(op_name);
  call.Run([&](const auto& options) {
    self.ReduceScatter(call.dtype(), call.operand(), splits.value_or(Sizes()), op, call.allocator(),
                       options);
  });
  return call.result();
}

void Barrier(Communicator& self, Timeout timeout) {
  PythonCall(self, timeout).Run([&](const auto& options) { self.Barrier(options); });
}

std::vector<py::bytes> Exchange(Communicator& self, const py::bytes& data, Timeout timeout) {
  const std::string own = data;
  std::vector<std::string> all;
  PythonCall(self, timeout).Run([&](const auto& options) { all = self.Exchange(own, options); });
  return {all.begin(), all.end()};
}

std::shared_ptr<Communicator> Split(Communicator& self, std::optional<int> color, int key,
                                    Timeout timeout) {
  std::shared_ptr<Communicator> part;
  PythonCall(self, timeout).Run([&](const auto& options) {
    part = self.Split(color.value_or(-1), key, options);
  });
  return part;
}

int Join(Communicator& self, Timeout timeout) {
  int last = 0;
  PythonCall(self, timeout).Run([&](const auto& options) { last = self.Join(options); });
  return last;
}

std::vector<int> ListWorkers(const Communicator& self) {
  std::vector<int> workers;
  for (const Member& member : self.group().members) workers.push_back(member.worker);
  return workers;
}

}  // namespace

void BindCommunicator(py::module_& module) {
  const auto timeout = "timeout"_a = py::none();
  const auto stream = "stream"_a = 0;
  const auto out = "out"_a = py::none();
  const auto splits = "splits"_a = py::none();
  py::class_<Communicator, std::shared_ptr<Communicator>>(
      module, "Communicator", "One replica's end of a group. Job.connect makes them.")
      .def_property_readonly("rank", &Communicator::rank)
      .def_property_readonly("size", &Communicator::size)
      .def_property_readonly("transport", &Communicator::transport)
      .def_property_readonly("gpu", &Communicator::gpu)
      .def_property_readonly("group_key", [](const Communicator& self) { return self.group().key; })
      .def_property_readonly("instance_key", &Communicator::instance_key)
      .def_property_readonly("_workers", ListWorkers)
      .def("all_reduce", AllReduce, "tensor"_a, "op"_a = "sum", py::kw_only(), out, stream, timeout)
      .def("broadcast", Broadcast, "tensor"_a, "root"_a = 0, py::kw_only(), out, stream, timeout)
      .def("all_gather", AllGather, "tensor"_a, "axis"_a = 0, py::kw_only(), stream, timeout)
      .def("all_to_all", AllToAll, "tensor"_a, splits, py::kw_only(), stream, timeout)
      .def("reduce_scatter", ReduceScatter, "tensor"_a, "op"_a = "sum", splits, py::kw_only(),
           stream, timeout)
      .def("barrier", Barrier, py::kw_only(), timeout)
      .def("join", Join, py::kw_only(), timeout)
      .def("exchange", Exchange, "data"_a, py::kw_only(), timeout)
      .def("split", Split, "color"_a, "key"_a = 0, py::kw_only(), timeout)
      .def(
          "abort", [](Communicator& self, const Text& reason) { self.Abort(ToMessage(reason)); },
          "reason"_a)
      .def("close", &Communicator::Close, py::call_guard<WithoutGil>());
}

}  // namespace collective::python
