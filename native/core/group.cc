#include "native/core/group.h"

#include "native/core/bytes.h"

namespace collective {

Latecomers Group::NameLatecomers(const std::vector<int>& ranks) const {
  if (ranks.empty()) return {};
  std::vector<std::string> names;
  for (int late : ranks) names.push_back(members[late].name);
  return {Enumerate(names), members[ranks[0]].worker};
}

void RunTogether(const Bootstrap& bootstrap, const Member& own, const std::function<void()>& step) {
  Writer problem;
  try {
    step();
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    problem.Put(Error(ErrorKind::kSystem, error ? error->cause() : Cause::kSystem, own.worker,
                      Concat(own.name, " ", thrown.what())));
  }
  for (const std::string& reported : bootstrap(problem.bytes())) {
    if (!reported.empty()) throw Reader(reported).GetError();
  }
}

}  // namespace collective
