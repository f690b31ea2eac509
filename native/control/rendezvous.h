#pragma once

#include <memory>

#include "native/control/coordinator.h"

namespace collective::control {

struct Membership {
  std::unique_ptr<Coordinator> coordinator;  // On rank 0.
  std::unique_ptr<Link> link;
  Interface interface;       // Through which this worker reaches the others.
  double heartbeat_seconds;  // Rank 0's setting holds for all.
};

// Returns once every worker has come to the rendezvous.
Membership Rendezvous(const JobConfig& config, const Wait& wait);

}  // namespace collective::control
