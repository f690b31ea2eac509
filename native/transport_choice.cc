#include "native/transport_choice.h"

#include <algorithm>
#include <map>
#include <set>

#include "native/core/bytes.h"
#include "native/core/process.h"
#include "native/nccl/gpu.h"

namespace collective {
namespace {

void ProbeNccl(Offer& offer) {
  for (const std::string& device : offer.devices) {
    if (nccl::ParseGpu(device)) continue;
    Fail(ErrorKind::kInvalid, "has a replica on ", device,
         ", which is not a GPU. If it should have a GPU, check nvidia-smi, CUDA_VISIBLE_DEVICES "
         "and that TensorFlow was installed with [and-cuda].");
  }
  if (Environment("NCCL_COMM_BLOCKING") == "1") {
    Fail(ErrorKind::kInvalid,
         "has NCCL_COMM_BLOCKING=1, with which a fault could hang NCCL. Unset it.");
  }
  const bool sharing_allowed =
      nccl::Nccl().version >= 23000 && Environment("NCCL_MULTI_RANK_GPU_ENABLE") == "1";
  for (const std::string& device : offer.devices) {
    const std::string bus = nccl::BusId(*nccl::ParseGpu(device));
    offer.gpu_ids.push_back(
        sharing_allowed ? "" : Concat(bus, " ", offer.host, " ", Environment("NCCL_HOSTID")));
  }
}

void RequireDistinctGpus(const std::vector<Offer>& offers) {
  std::map<std::string, std::string> users;
  for (size_t worker = 0; worker < offers.size(); ++worker) {
    for (size_t i = 0; i < offers[worker].gpu_ids.size(); ++i) {
      const std::string& id = offers[worker].gpu_ids[i];
      const std::string user = Concat("rank ", worker, " (", offers[worker].devices.at(i), ")");
      if (id.empty() || users.emplace(id, user).second) continue;
      Fail(ErrorKind::kInvalid, users[id], " and ", user, " are on the same GPU, ",
           id.substr(0, id.find(' ')),
           ". Give each replica its own: start the workers with `collective-strategy run`, or set "
           "CUDA_VISIBLE_DEVICES for each. To share a GPU on purpose, use transport 'shm', or set "
           "NCCL_MULTI_RANK_GPU_ENABLE=1 with NCCL 2.30 or later.");
    }
  }
}

// Virtual GPUs are one card to NCCL, and a worker that makes them shares it on purpose.
std::string FindSplitCard(const Offer& offer) {
  std::set<std::string> seen;
  for (size_t i = 0; i < offer.gpu_ids.size(); ++i) {
    if (!offer.gpu_ids[i].empty() && !seen.insert(offer.gpu_ids[i]).second)
      return Concat("has several replicas on ", offer.devices[i],
                    ", and NCCL needs a GPU for each.");
  }
  return "";
}

std::string HostName(const Offer& offer) { return offer.host.substr(0, offer.host.find(' ')); }

}  // namespace

Offer Offer::Make(const std::string& host, int neighbour, const std::string& transport,
                  const std::vector<std::string>& devices) {
  Offer offer{host, neighbour, transport, devices, "", {}};
  try {
    if (transport == "auto" || transport == "nccl") ProbeNccl(offer);
  } catch (const Error& error) {
    offer.nccl_problem = error.what();
  }
  return offer;
}

std::string Offer::Serialize() const {
  return Writer()
      .Put(host)
      .Put(neighbour)
      .Put(transport)
      .Put(devices)
      .Put(nccl_problem)
      .Put(gpu_ids)
      .bytes();
}

Offer Offer::Parse(const std::string& bytes) {
  Reader reader(bytes);
  return {reader.Get<std::string>(), reader.Get<int>(),
          reader.Get<std::string>(), reader.GetVector<std::string>(),
          reader.Get<std::string>(), reader.GetVector<std::string>()};
}

TransportChoice ChooseTransport(const std::vector<Offer>& offers) {
  const std::string& wanted = offers[0].transport;
  std::string no_nccl, apart;
  std::optional<int> without_nccl;  // The worker that `no_nccl` is about.
  bool any_gpu = false;
  for (size_t worker = 0; worker < offers.size(); ++worker) {
    const Offer& offer = offers[worker];
    if (offer.devices.empty())
      throw Blame(worker, ErrorKind::kInvalid, "rank ", worker, " named no device");
    if (offer.transport != wanted) {
      throw Blame(worker, ErrorKind::kMismatch, "rank 0 asked for transport '", wanted, "', rank ",
                  worker, " for '", offer.transport, "'");
    }
    const std::string problem =
        offer.nccl_problem.empty() && wanted == "auto" ? FindSplitCard(offer) : offer.nccl_problem;
    if (no_nccl.empty() && !problem.empty()) {
      no_nccl = Concat("rank ", worker, " ", problem);
      without_nccl = worker;
    }
    if (apart.empty() && offer.neighbour != 0) {
      apart = offer.host == offers[0].host
                  ? Concat("rank 0 and rank ", worker, " do not see the same /dev/shm")
                  : Concat("rank 0 is on ", HostName(offers[0]), " and rank ", worker,
                           " on another host, ", HostName(offer));
    }
    for (const std::string& device : offer.devices) any_gpu |= nccl::ParseGpu(device).has_value();
  }
  if (wanted == "ucx" || (wanted == "shm" && apart.empty()))
    return {wanted, "it was asked for", apart.empty()};
  if (wanted == "shm") {
    Fail(ErrorKind::kInvalid, "shared memory was asked for, but ", apart,
         ". Leave the transport to 'auto'.");
  }
  if (wanted != "auto" && wanted != "nccl") {
    Fail(ErrorKind::kInvalid, "transport '", wanted,
         "' is not available; use one of auto, nccl, shm, ucx");
  }
  if (no_nccl.empty()) {
    RequireDistinctGpus(offers);
    return {"nccl", "every replica is on a GPU", apart.empty()};
  }
  if (wanted == "nccl") {
    throw Blame(without_nccl, ErrorKind::kInvalid, "NCCL was asked for, but ", no_nccl,
                " Or leave the transport to 'auto'.");
  }
  if (any_gpu) return {apart.empty() ? "shm" : "ucx", no_nccl, apart.empty()};
  if (apart.empty()) return {"shm", "every replica is on a CPU", true};
  return {"ucx", apart, false};
}

}  // namespace collective
