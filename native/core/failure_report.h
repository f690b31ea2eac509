#pragma once

#include <string>
#include <vector>

#include "native/core/error.h"

// Carries an Error's fields from a TensorFlow op to Python.
namespace collective {

// Returns {"queue": ..., "cause": ..., "worker": ..., "message": ...} as JSON.
std::string FailureReport(int64_t queue_key, const Error& error);

// XLA passes on only a status's code and message, so the reports of compiled calls wait in a list
// of this process's. It holds the latest kMaxCompiledFailures. Both functions are thread-safe.
inline constexpr size_t kMaxCompiledFailures = 64;
void KeepCompiledFailure(std::string report);
// Empties the list, and returns its reports with the oldest first.
std::vector<std::string> TakeCompiledFailures();

}  // namespace collective
