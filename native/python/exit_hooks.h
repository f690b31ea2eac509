#pragma once

#include <pybind11/pybind11.h>

namespace collective::python {

// Has the process tell its jobs why it ends: that it finished, or of which exception it died.
void BindExitHooks(pybind11::module_& module);

// Wraps sys.excepthook, once, so that the jobs hear of a fatal exception at once.
void LeaveJobsOnUncaughtException();

}  // namespace collective::python
