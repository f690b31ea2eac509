#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "native/core/error.h"

namespace collective {

// The key of the payload in which a failed collective's status holds its FailureReport.
inline constexpr char kFailurePayload[] = "collective_strategy.Failure";

// The status of an op whose call on that queue ended with `error`.
absl::Status ToStatus(int64_t queue_key, const Error& error);

}  // namespace collective
