#pragma once

#include "native/core/group.h"

namespace collective {

// Publishes a rank's position during one call, warns while the call waits, and explains a timeout.
class CallWatch final : public StallObserver {
 public:
  CallWatch(const Group& group, Operation operation, uint64_t instance_key)
      : group_(group), operation_(operation), instance_key_(instance_key) {
    group.progress->Enter(instance_key, operation);
  }

  // "all_reduce #41 in group 0"
  std::string title() const;

  void OnStall(double seconds) override;
  Latecomers DescribeWait(const Latecomers& guess) override;

 private:
  const Group& group_;
  const Operation operation_;
  const uint64_t instance_key_;
  int warnings_ = 0;
};

}  // namespace collective
