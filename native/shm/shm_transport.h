#pragma once

#include <memory>
#include <vector>

#include "native/core/pack.h"
#include "native/core/transport.h"
#include "native/shm/rounds.h"

namespace collective::shm {

// Collectives between the threads and processes of one host. Tensors of any size stream through
// boxes of a fixed size.
class ShmTransport final : public Transport, public Channel {
 public:
  // Makes this process's transports. Every participant in `bootstrap` calls it, with the ranks that
  // it holds.
  static std::vector<std::unique_ptr<ShmTransport>> Connect(const std::vector<Group>& ranks,
                                                            const Bootstrap& bootstrap);

  ShmTransport(std::shared_ptr<Segment> segment, const Group& group);

  std::vector<Header> Handshake(const Header& header, const Wait& wait) override;
  std::vector<std::string> Gather(const std::string& bytes, const Wait& wait) override;
  void Abort(const Error& error) override { rounds_.Abort(error); }
  std::optional<Error> Failure() override { return rounds_.Failure(); }
  std::optional<Error> AbortCause() override { return rounds_.AbortCause(); }

  const char* name() const override { return "shm"; }
  Channel& channel() override { return *this; }
  bool CanHurry() const override { return rounds_.CanHurry(); }
  void Stage(const Call& call) override;
  void AllReduce(const Call& call, const Wait& wait) override;
  void ReduceScatter(const Call& call, const Wait& wait) override;
  void Broadcast(const Call& call, const Wait& wait) override;
  void AllGather(const Call& call, const Sizes& extents, const Wait& wait) override;
  void AllGatherPack(const Call& call, const Wait& wait) override;
  void AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) override;
  std::unique_ptr<Transport> Subgroup(const Group& group, const Bootstrap& bootstrap,
                                      const Wait& wait) override;

  // An all-to-all of parts that may lie anywhere. `longest` is that of any rank's.
  void SwapParts(const Operand& tensor, const std::vector<Span>& sent,
                 const std::vector<Span>& received, size_t longest, const Wait& wait);
  void WatchForFailure(Rounds::FindFailure find) { rounds_.WatchForFailure(std::move(find)); }

 private:
  bool IsSmall(size_t bytes) const;
  void AllReduceLarge(const Call& call, const Pack& pack, const Wait& wait);
  void GatherParts(const Gathering& gathering, const Wait& wait);
  void PostParts(const void* input, const std::vector<Span>& parts, size_t offset);
  void ReduceInboxes(const Call& call, size_t box_offset, const void* own, void* output,
                     size_t bytes);

  Rounds rounds_;
  const int rank_;
  const int size_;
  const size_t part_bytes_;  // A box divided among the ranks.
  std::vector<const void*> sources_;
};

}  // namespace collective::shm
