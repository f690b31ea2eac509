#pragma once

#include <string>
#include <vector>

#include "native/core/pack.h"
#include "native/ucx/network.h"

namespace collective::ucx {

// The algorithms between nodes, for some ranks of a group: at most one on each. Inputs are combined
// in an order that does not depend on timing. Only those ranks may call it.
class InterNode {
 public:
  InterNode(Network& network, std::vector<int> ranks, int own_rank);

  int size() const { return static_cast<int>(ranks_.size()); }

  // Returns every member's bytes, in log2(size) steps.
  std::vector<std::string> Gather(std::string own, const Wait& wait);

  // Recursive doubling: log2(size) steps that each move everything. It combines partial results.
  void AllReduceByDoubling(DType dtype, ReduceOp op, void* data, size_t bytes, const Wait& wait);

  // Each member reduces one part and sends the result to all, so it sends twice `bytes` at most.
  void AllReduceByParts(DType dtype, ReduceOp op, const void* input, void* output, size_t bytes,
                        const Wait& wait);

  // Member m gets the reduction of `parts[m]` of the inputs.
  void ReduceScatter(DType dtype, ReduceOp op, const void* input, const std::vector<Span>& parts,
                     void* output, const Wait& wait);

  // Sends small data down a binomial tree, and large data in pieces along a chain.
  void Broadcast(int root, void* data, size_t bytes, const Wait& wait);

 private:
  void ReduceParts(DType dtype, ReduceOp op, const void* input, const std::vector<Span>& parts,
                   void* own_output, void* whole_output, const Wait& wait);
  char* Scratch(size_t bytes);
  // The rank that many members on from this one.
  int Ahead(int distance) const { return ranks_[(own_ + distance + size()) % size()]; }

  Network& network_;
  const std::vector<int> ranks_;
  const int own_;
  std::vector<char> scratch_;
};

}  // namespace collective::ucx
