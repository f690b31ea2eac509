#include "native/core/live_ranks.h"

#include <mutex>

namespace collective {
namespace {

std::mutex live_ranks_mutex;
auto& live_ranks = *new std::map<std::string, int>;  // Never destroyed: ops may outlive main().

}  // namespace

void SetLiveRanks(std::map<std::string, int> ranks) {
  const std::lock_guard lock(live_ranks_mutex);
  live_ranks = std::move(ranks);
}

std::optional<int> FindLiveRank(const std::string& key) {
  const std::lock_guard lock(live_ranks_mutex);
  const auto found = live_ranks.find(key);
  return found == live_ranks.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace collective
