#pragma once

#include <map>
#include <optional>
#include <string>

// This process's ranks and group sizes, by key. Graphs read them as they run, so that a trace stays
// valid when an elastic job gives the worker another rank. Both functions are thread-safe.
namespace collective {

// Replaces all of them.
void SetLiveRanks(std::map<std::string, int> ranks);
std::optional<int> FindLiveRank(const std::string& key);

}  // namespace collective
