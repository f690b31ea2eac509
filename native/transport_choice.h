#pragma once

#include <string>
#include <vector>

namespace collective {

// What one worker asks for, and what it has.
struct Offer {
  std::string host;
  int neighbour = 0;  // The first worker that it shares memory with.
  std::string transport;
  std::vector<std::string> devices;
  std::string nccl_problem;          // Empty if NCCL can serve all its devices.
  std::vector<std::string> gpu_ids;  // Equal ids are one GPU, which NCCL would refuse to share.

  // Makes this worker's offer. It looks for NCCL and the GPUs only if they could be used.
  static Offer Make(const std::string& host, int neighbour, const std::string& transport,
                    const std::vector<std::string>& devices);
  static Offer Parse(const std::string& bytes);
  std::string Serialize() const;
};

struct TransportChoice {
  std::string transport;
  std::string reason;
  bool one_node = true;  // All workers share memory.
};

// Chooses from all workers' offers, so that each reaches the same answer or throws the same Error.
TransportChoice ChooseTransport(const std::vector<Offer>& offers);

}  // namespace collective
