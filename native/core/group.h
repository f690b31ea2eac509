#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "native/core/supervisor.h"

namespace collective {

struct Member {
  int worker;
  std::string name;  // As messages give it: "rank 1", or "rank 1 (CPU:0)".
};

// The replicas that a communicator connects, as one of them sees it.
struct Group {
  std::string key;  // "0" for the whole job; a split appends its number and color.
  std::string id;   // Unlike the key, unique within the job.
  std::vector<Member> members;
  int rank = 0;
  std::shared_ptr<Supervisor> supervisor;
  std::shared_ptr<Progress> progress = std::make_shared<Progress>();

  int size() const { return static_cast<int>(members.size()); }
  const std::string& own_name() const { return members[rank].name; }
  bool in_one_process() const {
    return std::all_of(members.begin(), members.end(),
                       [&](const Member& each) { return each.worker == members[0].worker; });
  }
};

// While a group is being set up: gives every participant's bytes to all, the leader's first.
using Bootstrap = std::function<std::vector<std::string>(const std::string&)>;

// Runs one step of a set-up. If it throws for any participant, it throws for all.
inline void RunTogether(const Bootstrap& bootstrap, const std::string& own_name,
                        const std::function<void()>& step) {
  std::string problem;
  try {
    step();
  } catch (const std::exception& error) {
    problem = own_name + " " + error.what();
  }
  for (const std::string& reported : bootstrap(problem)) {
    if (!reported.empty()) throw Error(ErrorKind::kSystem, reported);
  }
}

}  // namespace collective
