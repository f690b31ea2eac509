#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>

namespace collective::python {

// Has the process tell its jobs why it ends: that it finished, or of which exception it died.
// They also hear when only its main thread has ended; see _main_thread.py.
void BindExitHooks(pybind11::module_& module);

// Asks the test that `_set_main_lane_test` was given. Call it without the GIL.
bool IsMainLane(int64_t queue_key, const std::string& lane);

// Wraps sys.excepthook, once, so that the jobs hear of a fatal exception at once.
void LeaveJobsOnUncaughtException();

}  // namespace collective::python
