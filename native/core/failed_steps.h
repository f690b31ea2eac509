#pragma once

#include <cstdint>
#include <optional>

#include "native/core/group.h"

// The latest steps in which all of a group's ranks got the same error. A step is one run of a
// graph, and its number is unique in the process. A worker's replicas share the record, because the
// first to fail cancels the step for all of them.
namespace collective {

inline constexpr int64_t kNoStep = 0;

void RecordFailedStep(const Group& group, int64_t step, const Error& error);

// The error that was recorded for that step, if any.
std::optional<Error> FindFailedStep(const Group& group, int64_t step);

}  // namespace collective
