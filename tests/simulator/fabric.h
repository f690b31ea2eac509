#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "tests/simulator/streams.h"

// What NCCL's kernels do: they move data between threads, processes or network namespaces, through
// a byte pipe in shared memory for each pair of ranks.
namespace simulator {

enum class Kind { kAllReduce, kReduce, kReduceScatter, kAllGather, kBroadcast, kSend, kReceive };

// One NCCL call, as one rank made it.
struct Operation {
  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;  // Or root.

  size_t bytes() const;
  bool is_collective() const { return kind != Kind::kSend && kind != Kind::kReceive; }
  std::vector<Use> Uses(int rank, int size) const;
};

// One rank's end of a communicator's pipes.
class Fabric : public std::enable_shared_from_this<Fabric> {
 public:
  // The id names an open file of this process, so nothing is left behind if it is killed.
  static ncclUniqueId MakeId();

  Fabric(const ncclUniqueId& id, int rank, int size, int gpu);
  ~Fabric();

  bool HaveAllArrived() const;

  // Queues one kernel for the whole group. Its results reach memory as late as the stream allows.
  void Launch(Stream* stream, const std::vector<Operation>& group);

  // Ends this rank's kernels, and with them the peers' in the same call, which leave rubbish.
  // If this rank has none, a peer's kernel that still needs its buffers hangs.
  void Abort();

  const int rank;
  const int size;

 private:
  struct Pipe;
  struct Shared;
  struct Write {
    void* to;
    std::string bytes;
  };

  Pipe& pipe(int from, int to) const;
  bool Flows(const Operation& operation, int from, int to) const;
  std::vector<Write> RunKernel(const std::vector<Operation>& group);
  bool Swap(const std::vector<std::string>& sent, std::vector<std::string>& received);

  size_t mapped_bytes_;
  Shared* shared_;
  std::atomic<bool> aborted_{false};
};

// In this process: those that have been launched and have not ended.
int CountNcclKernels();

}  // namespace simulator
