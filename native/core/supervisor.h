#pragma once

#include <optional>
#include <string>
#include <vector>

#include "native/core/error.h"
#include "native/core/progress.h"

namespace collective {

struct Group;

struct Patience {
  double heartbeat_seconds = 10;  // A worker that is silent for this long is lost.
  double warning_seconds = 60;    // A call that waits says so at this interval.
};

// What the ranks learn of each other outside the data path. All methods are thread-safe.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  virtual Patience patience() const = 0;

  // Lets others ask for this rank's position, for as long as its Progress exists.
  virtual void Enrol(const Group& group) = 0;

  // The positions of those of the group's ranks that answer in time, by rank.
  virtual std::vector<Position> Locate(const Group& group) = 0;

  // Waits a bounded time for the peers to finish the calls that this rank has finished. Call it
  // before leaving, because their GPUs may still be reading this rank's NCCL buffers.
  virtual void AwaitTransfers(const Group& group) = 0;

  // Why the first of the group's workers to leave the job did so, if any has.
  virtual std::optional<Error> FindDeparture(const Group& group) = 0;

  // The error for a call of this worker's main thread, if a peer's main thread has ended without
  // making it. Nothing once this worker's own has ended: its exit handlers may wait for the peer's.
  virtual std::optional<Error> FindRetirement(const Group& group) = 0;

  // Fails, on every rank, the group's calls after those that this rank has completed.
  virtual void Abort(const Group& group, const Error& error) = 0;

  // Why this rank's current or next call cannot complete, if that is so. A worker that was lost
  // may have done its part first, so by itself it counts only after `grace_seconds`.
  virtual std::optional<Error> FindFailure(const Group& group, double grace_seconds) = 0;

  // Whether some rank has ended the group, even if the current call may still complete.
  virtual bool WillEnd(const Group& group) = 0;

  // Passes the timeline events of one call on to rank 0.
  virtual void Trace(const Group& group, const std::string& events) = 0;
};

}  // namespace collective
