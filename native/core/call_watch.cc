#include "native/core/call_watch.h"

#include <map>

#include "native/core/process.h"

namespace collective {
namespace {

std::string Describe(const std::optional<Position>& position) {
  if (!position) return "no answer";
  if (position->entered == 0) return "none yet";
  return Concat(position->finished < position->entered ? "in " : "finished ",
                NameOf(static_cast<Operation>(position->operation)), " #", position->entered);
}

}  // namespace

std::string CallWatch::title() const {
  return Concat(NameOf(operation_), " #", instance_key_, " in group ", group_.key);
}

void CallWatch::OnStall(double seconds) {
  group_.progress->SetStalled(seconds);
  if (seconds == 0) {
    warnings_ = 0;
    return;
  }
  const double due = (warnings_ + 1) * group_.supervisor->patience().warning_seconds;
  if (seconds < due) return;
  ++warnings_;
  if (WasDebuggedWithin(group_.supervisor->patience().warning_seconds)) return;
  Warn(Concat(title(), " is stalled: ", group_.own_name(), " has waited ", due, " s for ",
              DescribeWait({}).text));
}

Latecomers CallWatch::DescribeWait(const Latecomers& guess) {
  const std::vector<Position> answers = group_.supervisor->Locate(group_);
  if (answers.empty()) return guess;
  std::vector<std::optional<Position>> positions(group_.size());
  for (const Position& answer : answers) positions[answer.rank] = answer;

  std::vector<int> behind;
  std::map<std::string, std::vector<std::string>> by_place;
  for (int r = 0; r < group_.size(); ++r) {
    const std::string& name = group_.members[r].name;
    if (!positions[r] || positions[r]->entered < instance_key_) behind.push_back(r);
    by_place[Describe(positions[r])].push_back(name);
  }
  std::string places;
  for (const auto& [place, names] : by_place) {
    places += Concat(places.empty() ? "" : "; ", Enumerate(names), ": ", place);
  }
  // If all have arrived, the rank that this one waits for may itself be waiting for another.
  const Latecomers late = behind.empty() ? Latecomers{guess.text} : group_.NameLatecomers(behind);
  return {Concat(late.text, ". Last collectives: ", places, "."), late.worker};
}

}  // namespace collective
