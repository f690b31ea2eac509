#include "native/job.h"

#include <fstream>
#include <map>

#include "native/control/relay_channel.h"
#include "native/core/process.h"
#include "native/nccl/nccl_transport.h"
#include "native/shm/neighbours.h"
#include "native/shm/shm_transport.h"
#include "native/ucx/ucx_transport.h"

namespace collective {
namespace {

// Host names repeat between machines; the kernel's boot id does not.
std::string HostIdentity() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return Concat(name, " ", boot_id);
}

template <typename Base, typename Derived>
std::vector<std::unique_ptr<Base>> Upcast(std::vector<std::unique_ptr<Derived>> items) {
  return {std::make_move_iterator(items.begin()), std::make_move_iterator(items.end())};
}

}  // namespace

Job::Job(const JobConfig& config, const Cancelled& cancelled) : config_(config) {
  if (config.num_workers < 1 || config.rank < 0 || config.rank >= config.num_workers) {
    Fail(ErrorKind::kInvalid, "rank ", config.rank, " is not one of ", config.num_workers,
         " workers");
  }
  if (!(config.startup_seconds > 0))
    throw Blame(rank(), ErrorKind::kInvalid, "the start-up timeout must be positive");
  if (!(config.patience.heartbeat_seconds > 0 && config.patience.warning_seconds > 0))
    throw Blame(rank(), ErrorKind::kInvalid,
                "the heartbeat timeout and the warning interval must be positive");
  session_ = control::Session::Start(config, Wait(config.startup_seconds, cancelled));
  const Bootstrap bootstrap = [&](const std::string& bytes) { return Exchange(bytes, cancelled); };
  hosts_ = bootstrap(config.host.empty() ? HostIdentity() : config.host);
  neighbours_ =
      num_workers() > 1 ? shm::FindNeighbours(rank(), config.host, bootstrap) : std::vector{0};
}

std::vector<int> Job::hosts() const {
  std::map<std::string, int> firsts;
  std::vector<int> result;
  for (const std::string& host : hosts_)
    result.push_back(firsts.emplace(host, result.size()).first->second);
  return result;
}

int Job::local_rank() const {
  return static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + rank(), hosts_[rank()]));
}

std::vector<std::string> Job::Exchange(const std::string& bytes, const Cancelled& cancelled) {
  if (num_workers() == 1) return {bytes};
  Group workers{"", "workers", {}, rank(), session_};
  for (int r = 0; r < num_workers(); ++r) workers.members.push_back({r, Concat("rank ", r)});
  control::RelayChannel channel(session_, workers);
  try {
    return channel.Gather(bytes, Wait(config_.startup_seconds, cancelled));
  } catch (const Error& error) {
    if (error.ends_group()) channel.Abort(error);
    if (error.kind() == ErrorKind::kPeerFailed) MarkAsVictim();
    throw;
  }
}

std::vector<Group> Job::FormGroup(const std::vector<Offer>& offers) {
  Group group{"0", Concat(++groups_made_), {}, 0, session_};
  for (int worker = 0; worker < num_workers(); ++worker) {
    if (worker == rank()) group.rank = group.size();
    for (const std::string& device : offers[worker].devices) {
      const std::string suffix = offers[worker].devices.size() > 1 ? " (" + device + ")" : "";
      group.members.push_back({worker, Concat("rank ", worker, suffix)});
    }
  }
  std::vector<Group> ranks;
  for (size_t i = 0; i < offers[rank()].devices.size(); ++i, ++group.rank) {
    group.progress = std::make_shared<Progress>();
    ranks.push_back(group);
  }
  return ranks;
}

// Whoever insists on UCX where memory would do gets it between the workers, or a lone worker's
// replicas.
std::vector<int> Job::AssignNodes(const Group& group) const {
  std::vector<int> nodes;
  for (const Member& member : group.members) {
    const int forced = num_workers() > 1 ? member.worker : nodes.size();
    nodes.push_back(choice_.one_node ? forced : neighbours_[member.worker]);
  }
  return nodes;
}

std::vector<std::unique_ptr<Transport>> Job::ConnectHosts(const std::vector<Group>& ranks,
                                                          const Bootstrap& bootstrap) const {
  if (choice_.one_node && choice_.transport != "ucx")
    return Upcast<Transport>(shm::ShmTransport::Connect(ranks, bootstrap));
  return Upcast<Transport>(
      ucx::UcxTransport::Connect(ranks, AssignNodes(ranks[0]), session_->interface(), bootstrap));
}

std::vector<std::unique_ptr<Communicator>> Job::Connect(const GroupConfig& config,
                                                        const Cancelled& cancelled) {
  const Bootstrap bootstrap = [&](const std::string& bytes) { return Exchange(bytes, cancelled); };
  RunTogether(bootstrap, {rank(), Concat("rank ", rank())}, [&] {
    if (!(config.timeout_seconds > 0))
      Fail(ErrorKind::kInvalid, "gave a timeout that is not positive");
  });
  std::vector<Offer> offers;
  for (const auto& bytes :
       bootstrap(Offer::Make(hosts_[rank()], neighbours_[rank()], config.transport, config.devices)
                     .Serialize())) {
    offers.push_back(Offer::Parse(bytes));
  }
  choice_ = ChooseTransport(offers);
  const std::vector<Group> ranks = FormGroup(offers);
  std::vector<std::unique_ptr<Transport>> transports = ConnectHosts(ranks, bootstrap);
  if (choice_.transport == "nccl") {
    std::vector<int> gpus;
    for (const std::string& device : config.devices) gpus.push_back(*nccl::ParseGpu(device));
    transports = nccl::NcclTransport::Connect(ranks, gpus, std::move(transports), bootstrap,
                                              Wait(config_.startup_seconds, cancelled));
  }
  std::vector<std::unique_ptr<Communicator>> communicators;
  for (size_t i = 0; i < ranks.size(); ++i) {
    communicators.push_back(
        std::make_unique<Communicator>(ranks[i], std::move(transports[i]), config.timeout_seconds));
  }
  return communicators;
}

}  // namespace collective
