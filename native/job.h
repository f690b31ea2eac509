#pragma once

#include <memory>
#include <string>
#include <vector>

#include "native/communicator.h"
#include "native/control/job_config.h"
#include "native/transport_choice.h"

namespace collective {

namespace control {
class Session;
}

inline constexpr double kDefaultTimeoutSeconds = 30 * 60;

struct GroupConfig {
  std::vector<std::string> devices{"CPU:0"};  // This worker's replicas; GPUs by CUDA ordinal.
  std::string transport = "auto";
  double timeout_seconds = kDefaultTimeoutSeconds;
};

// One worker's place among the others. All workers must make the same calls on it, in one order.
// The worker stays in the job for as long as this or any of its communicators exists.
class Job {
 public:
  using Cancelled = std::function<bool()>;

  // Returns once every worker has come to the rendezvous.
  explicit Job(const JobConfig& config, const Cancelled& cancelled = nullptr);

  int rank() const { return config_.rank; }
  int num_workers() const { return config_.num_workers; }
  // This worker's number among those on its host.
  int local_rank() const;

  // For each worker, the first one on its host.
  std::vector<int> hosts() const;

  // Returns every worker's bytes.
  std::vector<std::string> Exchange(const std::string& bytes, const Cancelled& cancelled = nullptr);

  // Makes a group of all workers' replicas, in worker order, and returns this worker's ends.
  std::vector<std::unique_ptr<Communicator>> Connect(const GroupConfig& config,
                                                     const Cancelled& cancelled = nullptr);

  // What the last Connect chose, and why.
  const TransportChoice& choice() const { return choice_; }

 private:
  std::vector<Group> FormGroup(const std::vector<Offer>& offers);
  std::vector<int> AssignNodes(const Group& group) const;
  std::vector<std::unique_ptr<Transport>> ConnectHosts(const std::vector<Group>& ranks,
                                                       const Bootstrap& bootstrap) const;

  const JobConfig config_;
  std::shared_ptr<control::Session> session_;
  std::vector<std::string> hosts_;
  std::vector<int> neighbours_;  // For each worker, the first that it shares memory with.
  int groups_made_ = 0;
  TransportChoice choice_;
};

}  // namespace collective
