#pragma once

#include <memory>

#include "native/core/call.h"
#include "native/core/group.h"
#include "native/core/wait.h"
#include "native/shm/segment.h"

namespace collective::shm {

// The one synchronisation step of every shared-memory algorithm. In a round, each rank fills its
// outbox, waits until all have, and reads the others'. Rounds alternate between two sets of boxes,
// so a box is rewritten only after everyone has arrived for the round that followed it.
class Rounds {
 public:
  static size_t SegmentBytes(int size);

  Rounds(std::shared_ptr<Segment> segment, Group group);

  const Group& group() const { return group_; }
  size_t box_bytes() const { return box_bytes_; }

  // This rank's box for the coming round.
  Header& out_header() const;
  char* outbox() const;

  // Any rank's box from the round just completed.
  const Header& in_header(int rank) const;
  const char* inbox(int rank) const;

  // Completes the first round of a call. If cancelled, it withdraws and the group stays whole.
  void Open(const Wait& wait);
  bool CanHurry() const;
  // Completes a later round, for which the peers are known to be on their way.
  void Advance(const Wait& wait);

  void Abort(const Error& error);
  // Makes Failure ask `find` instead of looking for a member's departure. It is for ranks that are
  // part of a larger group.
  using FindFailure = std::function<std::optional<Error>()>;
  void WatchForFailure(FindFailure find) { find_failure_ = std::move(find); }
  std::optional<Error> AbortCause() const;
  // Why the group has ended, if it has: an abort, or else a member's departure.
  std::optional<Error> Failure() const;

 private:
  struct Control;
  struct Box;

  Box& box(int rank, uint64_t round) const;
  void Complete(const Wait& wait, bool opening);
  bool Spin(uint64_t target, std::chrono::microseconds patience) const;
  void Sleep(uint64_t target) const;
  void WakeAll() const;
  bool Withdraw(uint64_t target) const;
  std::optional<Error> FindReasonToStop(const Wait& wait, bool may_cancel) const;

  const std::shared_ptr<Segment> segment_;
  const Group group_;
  const size_t box_bytes_;
  const bool crowded_;  // More ranks than cores.
  const bool shares_process_;
  Control& control_;
  uint64_t completed_ = 0;
  FindFailure find_failure_;
};

}  // namespace collective::shm
