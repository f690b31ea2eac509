#include "native/core/failure_report.h"

#include <mutex>
#include <utility>

namespace collective {
namespace {

// Never destroyed: threads may outlive main().
std::mutex& compiled_failures_mutex = *new std::mutex;
auto& compiled_failures = *new std::vector<std::string>;

}  // namespace

std::string FailureReport(int64_t queue_key, const Error& error) {
  return Concat(R"({"queue": )", std::to_string(queue_key), R"(, "cause": ")",
                NameOf(error.cause()), R"(", "worker": )",
                error.worker() ? std::to_string(*error.worker()) : "null", R"(, "message": )",
                QuoteForJson(error.what()), "}");
}

void KeepCompiledFailure(std::string report) {
  const std::lock_guard lock(compiled_failures_mutex);
  if (compiled_failures.size() == kMaxCompiledFailures)
    compiled_failures.erase(compiled_failures.begin());
  compiled_failures.push_back(std::move(report));
}

std::vector<std::string> TakeCompiledFailures() {
  const std::lock_guard lock(compiled_failures_mutex);
  return std::exchange(compiled_failures, {});
}

}  // namespace collective
