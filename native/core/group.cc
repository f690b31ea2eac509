#include "native/core/group.h"

#include "native/core/bytes.h"
#include "native/core/descriptor.h"

namespace collective {
namespace {

// UCX, CUDA and NCCL do not say that they ran out, and close what they had opened.
constexpr int kFewDescriptors = 32;

std::string HintAtDescriptors(const std::exception& thrown) {
  const auto* error = dynamic_cast<const Error*>(&thrown);
  const bool is_system = error && error->kind() == ErrorKind::kSystem;
  if (!is_system || HasFreeDescriptors(kFewDescriptors)) return "";
  const std::string hint = ErrnoText(EMFILE);
  const bool is_said = std::string_view(thrown.what()).find(hint) != std::string_view::npos;
  return is_said ? "" : Concat(" (it may have ", hint, ")");
}

}  // namespace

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
                      Concat(own.name, " ", thrown.what(), HintAtDescriptors(thrown))));
  }
  for (const std::string& reported : bootstrap(problem.bytes())) {
    if (!reported.empty()) throw Reader(reported).GetError();
  }
}

}  // namespace collective
