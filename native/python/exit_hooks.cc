#include "native/python/exit_hooks.h"

#include <utility>

#include "native/control/session.h"
#include "native/python/errors.h"

namespace collective::python {
namespace {

namespace py = pybind11;

py::handle main_lane_test;  // Guarded by the GIL, and never released.

// At a prompt, an exception ends nothing.
bool IsInteractive(const py::module_& sys) {
  return py::hasattr(sys, "ps1") || py::bool_(sys.attr("flags").attr("inspect"));
}

std::string DescribeDeath(py::handle exception) {
  const py::object lines =
      py::module_::import("traceback").attr("format_exception_only")(exception);
  const py::str text = py::str("").attr("join")(lines).attr("strip")();
  return "has died of an exception: " + ToMessage(text);
}

void LeaveJobs() {
  const py::module_ sys = py::module_::import("sys");
  const py::object exception = py::getattr(sys, "last_value", py::none());
  const bool died = !exception.is_none() && !IsInteractive(sys);
  const std::string words = died ? DescribeDeath(exception) : control::Session::kFinished;
  const WithoutGil release;
  control::Session::LeaveAll(words);
}

}  // namespace

void BindExitHooks(py::module_& module) {
  module.def("_leave_jobs", LeaveJobs);
  py::module_::import("atexit").attr("register")(module.attr("_leave_jobs"));
  module.def(
      "_set_main_lane_test", [](py::function test) { main_lane_test = test.release(); },
      py::arg("test"));
  py::module_::import("collective_strategy._main_thread")
      .attr("watch")(py::cpp_function(control::Session::RetireAll, py::call_guard<WithoutGil>()));
}

bool IsMainLane(int64_t queue_key, const std::string& lane) {
  const WithGil acquire;
  try {
    return main_lane_test && py::bool_(main_lane_test(queue_key, py::bytes(lane)));
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable(__func__);
    return false;
  }
}

void LeaveJobsOnUncaughtException() {
  static bool is_installed = false;  // Guarded by the GIL.
  if (std::exchange(is_installed, true)) return;
  // Python waits for its other threads before it runs exit handlers, which may take long.
  const py::module_ sys = py::module_::import("sys");
  const py::handle previous = py::object(sys.attr("excepthook")).release();
  sys.attr("excepthook") = py::cpp_function([previous](const py::args& arguments) {
    previous(*arguments);
    const bool program_ends = PyEval_GetFrame() == nullptr;  // Else some library is only logging.
    if (program_ends && !IsInteractive(py::module_::import("sys"))) LeaveJobs();
  });
}

}  // namespace collective::python
