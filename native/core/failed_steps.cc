#include "native/core/failed_steps.h"

#include <deque>
#include <mutex>

namespace collective {
namespace {

// A step is asked about only until its ops have ended. To forget one sooner would end its group.
constexpr size_t kMaxFailedSteps = 64;

struct FailedStep {
  int64_t step;
  const Supervisor* job;
  std::string group_id;
  Error error;
};

// Never destroyed: threads may outlive main().
std::mutex& failed_steps_mutex = *new std::mutex;
auto& failed_steps = *new std::deque<FailedStep>;

}  // namespace

void RecordFailedStep(const Group& group, int64_t step, const Error& error) {
  if (step == kNoStep) return;
  const std::lock_guard lock(failed_steps_mutex);
  if (failed_steps.size() == kMaxFailedSteps) failed_steps.pop_front();
  failed_steps.push_back({step, group.supervisor.get(), group.id, error});
}

std::optional<Error> FindFailedStep(const Group& group, int64_t step) {
  if (step == kNoStep) return std::nullopt;
  const std::lock_guard lock(failed_steps_mutex);
  for (const FailedStep& each : failed_steps) {
    if (each.step == step && each.job == group.supervisor.get() && each.group_id == group.id)
      return each.error;
  }
  return std::nullopt;
}

}  // namespace collective
