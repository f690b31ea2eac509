#include "native/python/errors.h"

#include <pybind11/stl.h>

#include <map>

namespace collective::python {

namespace py = pybind11;

namespace {

std::map<ErrorKind, PyObject*> error_classes;

}  // namespace

void BindErrors(py::module_& module) {
  // The class attributes serve the exceptions that Python code makes.
  const auto define = [&](ErrorKind kind, const char* name, py::handle bases, const char* doc) {
    const std::string path = Concat("collective_strategy.native.", name);
    const py::dict fields(py::arg("worker") = py::none(),
                          py::arg("cause") = NameOf(UsualCause(kind)));
    PyObject* type = PyErr_NewExceptionWithDoc(path.c_str(), doc, bases.ptr(), fields.ptr());
    if (!type) throw py::error_already_set();
    module.add_object(name, type);
    return error_classes[kind] = type;
  };
  PyObject* base = define(ErrorKind::kSystem, "Error", PyExc_RuntimeError,
                          "A collective or a start-up failed. `worker` is the rank of the worker "
                          "at fault, or None, and `cause` is a word for why.");
  const auto also = [&](PyObject* other) {
    return py::make_tuple(py::handle(base), py::handle(other));
  };
  PyObject* invalid = define(ErrorKind::kInvalid, "InvalidError", also(PyExc_ValueError),
                             "Some rank passed bad arguments.");
  error_classes[ErrorKind::kOutOfTurn] =
      define(ErrorKind::kMismatch, "MismatchError", invalid, "The ranks made different calls.");
  define(ErrorKind::kPeerFailed, "PeerError", base, "Another rank died or left.");
  define(ErrorKind::kTimeout, "DeadlineError", also(PyExc_TimeoutError),
         "Another rank did not arrive in time.");
  error_classes[ErrorKind::kCancelled] =
      define(ErrorKind::kAborted, "AbortedError", base, "Some rank aborted the group.");

  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetObject(error_classes.at(error.kind()), ToException(error).ptr());
    }
  });
}

py::object ToException(const Error& error) {
  const py::object exception = py::handle(error_classes.at(error.kind()))(error.what());
  exception.attr("worker") = error.worker();
  exception.attr("cause") = NameOf(error.cause());
  return exception;
}

std::string ToMessage(const Text& text) {
  if (const auto* bytes = std::get_if<py::bytes>(&text)) return *bytes;
  return std::get<py::str>(text).attr("encode")("utf-8", "replace").cast<std::string>();
}

void RunInterruptibly(const std::function<void(const std::function<bool()>&)>& body) {
  std::optional<py::error_already_set> interruption;
  const auto check_signals = [&] {
    const WithGil acquire;
    if (!interruption && PyErr_CheckSignals() != 0) interruption.emplace();
    return interruption.has_value();
  };
  try {
    const WithoutGil release;
    body([&] { return IsMainThread() && check_signals(); });
  } catch (const Error&) {
    if (!interruption) throw;
  }
  if (interruption) throw *interruption;
}

}  // namespace collective::python
