#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "native/core/partial.h"
#include "native/shm/shm_transport.h"
#include "native/ucx/inter_node.h"

namespace collective::ucx {

// Collectives on host memory across nodes. A node is a set of ranks that share memory, which they
// use first, so that what they have in common crosses the network once.
class UcxTransport final : public Transport, public Channel {
 public:
  // Makes this process's transports. Every participant in `bootstrap` calls it, with the ranks that
  // it holds. Ranks with the same entry in `nodes` are a node.
  static std::vector<std::unique_ptr<UcxTransport>> Connect(const std::vector<Group>& ranks,
                                                            const std::vector<int>& nodes,
                                                            const control::Interface& interface,
                                                            const Bootstrap& bootstrap);

  // Gathers the headers. One that was sent cannot be taken back, so a cancelled call ends the
  // group.
  std::vector<Header> Handshake(const Header& header, const Wait& wait) override;
  std::vector<std::string> Gather(const std::string& bytes, const Wait& wait) override;
  void Abort(const Error& error) override;
  std::optional<Error> Failure() override { return group_.supervisor->FindFailure(group_, 0); }
  std::optional<Error> AbortCause() override {
    return group_.supervisor->FindFailure(group_, std::numeric_limits<double>::infinity());
  }

  const char* name() const override { return "ucx"; }
  Channel& channel() override { return *this; }
  void Stage(const Call& call) override;
  void AllReduce(const Call& call, const Wait& wait) override;
  void ReduceScatter(const Call& call, const Wait& wait) override;
  void Broadcast(const Call& call, const Wait& wait) override;
  void AllGather(const Call& call, const Sizes& extents, const Wait& wait) override;
  void AllGatherPack(const Call& call, const Wait& wait) override;
  void AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) override;
  std::unique_ptr<Transport> Subgroup(const Group& group, const Bootstrap& bootstrap,
                                      const Wait& wait) override;

 private:
  // Which ranks are on which node.
  struct Layout {
    explicit Layout(const std::vector<int>& labels);
    // The rank at `place` on each node, wrapping round on smaller ones.
    std::vector<int> Across(int place) const;

    std::vector<std::vector<int>> nodes;
    std::vector<int> node_of, place_of;
    int lanes;  // The ranks of the smallest node. So many of each node use the network at once.
  };

  UcxTransport(const Group& group, const std::vector<int>& nodes,
               const control::Interface& interface);

  static void ConnectNode(const std::vector<UcxTransport*>& ranks, const Bootstrap& bootstrap);
  bool IsSmall(size_t bytes) const;
  bool IsFlat() const { return static_cast<int>(layout_.nodes.size()) == group_.size(); }
  const std::vector<int>& neighbours() const { return layout_.nodes[layout_.node_of[group_.rank]]; }
  int place() const { return layout_.place_of[group_.rank]; }
  void AllReduceBlock(const Call& call, const Pack& pack, Span block, const Wait& wait);
  void CombinePartials(const PartialForm& form, const void* input, void* output, size_t bytes,
                       const Wait& wait);
  void ReduceScatterStaged(const Call& call, const Wait& wait);
  void GatherParts(const Gathering& gathering, const Wait& wait);
  // For each rank of this node, the ranks of all nodes whose parts it takes over the network.
  std::vector<std::vector<int>> Carried() const;
  // Gives every rank of the node each one's stretch of `data`.
  void ShareOnNode(void* data, const std::vector<Span>& stretches, const Wait& wait);
  char* Staging(size_t bytes);

  const Group group_;
  const Layout layout_;
  const control::Interface interface_;
  Network network_;
  InterNode lane_;  // The ranks at this one's place on every node.
  std::unique_ptr<shm::ShmTransport> node_;
  std::string staged_;                  // A small tensor, to go with the header.
  std::vector<std::string> handshake_;  // Each rank's small tensor, then its header.
  std::vector<char> staging_;
};

}  // namespace collective::ucx
