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
  int worker;        // The job's rank of the process that it is in.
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
  const Member& own() const { return members[rank]; }
  const std::string& own_name() const { return own().name; }
  int own_worker() const { return own().worker; }
  // How many of the members are in this process.
  int CountOwnReplicas() const {
    return std::count_if(members.begin(), members.end(),
                         [&](const Member& each) { return each.worker == own_worker(); });
  }
  bool in_one_process() const { return CountOwnReplicas() == size(); }

  // An error that blames this rank's worker, with a message that begins with this rank's name.
  template <typename... Parts>
  [[nodiscard]] Error OwnFault(ErrorKind kind, const Parts&... parts) const {
    return Blame(own_worker(), kind, own_name(), " ", parts...);
  }
  // The errors for a caller that gives up: before the call has begun, and once it has.
  Error Cancelled() const {
    return Blame(own_worker(), ErrorKind::kCancelled, "the collective was cancelled");
  }
  Error CancelledInTransfer() const {
    return OwnFault(ErrorKind::kAborted, "was cancelled in mid-transfer");
  }

  // Names the members with these ranks, and blames the first.
  Latecomers NameLatecomers(const std::vector<int>& ranks) const;
};

// Gives every participant's bytes to all, the leader's first. It serves while a group is set up.
using Bootstrap = std::function<std::vector<std::string>(const std::string&)>;

// Runs one step of a set-up. If it throws for any participant, all throw an error that blames the
// first such one. `own` is this participant.
void RunTogether(const Bootstrap& bootstrap, const Member& own, const std::function<void()>& step);

}  // namespace collective
