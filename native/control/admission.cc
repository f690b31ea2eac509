// How the Coordinator decides whom to admit.
#include "native/control/coordinator.h"

namespace collective::control {
namespace {

constexpr size_t kMaxStrangers = 64;
constexpr double kIdleStrangerSeconds = 1;  // Once its descriptor is needed.
constexpr double kCallOffSeconds = 10;      // For the remaining workers to come and hear why.

}  // namespace

void Coordinator::AcceptStrangers() {
  Descriptor socket;
  try {
    socket = Accept(listener_);
  } catch (const Error& shortage) {
    MakeRoom(shortage);
  }
  if (!socket) return;
  peers_.emplace_back(std::move(socket), false);
  if (peers_.size() <= workers_.size() + kMaxStrangers) return;
  // Idle connections must not keep a worker out. One that is dropped by mistake tries again.
  const auto stranger = [](const Peer& peer) { return peer.worker < 0 && !peer.own; };
  peers_.erase(std::find_if(peers_.begin(), peers_.end(), stranger));
}

// Only when workers alone have used up the descriptors is the job beyond rank 0.
void Coordinator::MakeRoom(const Error& shortage) {
  door_is_stuck_ = true;
  bool any_stranger = false;
  for (Peer& peer : peers_) {
    if (peer.worker >= 0) continue;
    any_stranger = true;
    peer.finished |= peer.silence > kIdleStrangerSeconds;
  }
  if (any_stranger || call_off_) return;
  call_off_ = CallOff{Named(0, Error(ErrorKind::kPeerFailed, Cause::kSystem, 0, shortage.what()))};
}

// Each worker that is told frees a descriptor for the next. Rank 0 comes last, as it then stops.
void Coordinator::SpreadCallOff() {
  const auto tell = [&](int rank) {
    Peer* peer = std::exchange(workers_[rank], nullptr);
    if (!peer) return;
    peer->link.Send(Message::kCalledOff, call_off_->why);
    peer->finished = true;
    call_off_->told.insert(rank);
  };
  for (int rank = 1; rank < config_.num_workers; ++rank) tell(rank);
  const bool all_know = static_cast<int>(call_off_->told.size()) == config_.num_workers - 1;
  if (all_know || SecondsSince(call_off_->since) > kCallOffSeconds) tell(0);
}

void Coordinator::HandleStranger(Peer& peer, Message message, Reader& frame) {
  if (started_ || message != (peer.greeting ? Message::kProof : Message::kHello)) Malformed();
  if (message == Message::kHello) {
    peer.greeting = Greeting::Challenge(frame);
    if (peer.greeting->version == kProtocolVersion)
      return peer.link.Send(Message::kChallenge, peer.greeting->challenge);
    return TurnAway(peer, Concat("A worker was turned away from ", config_.address,
                                 ": it runs another version of collective_strategy."));
  }

  const Greeting& greeting = *peer.greeting;
  std::string objection = FindObjection(greeting, frame.Get<std::string>());
  const int rank = greeting.rank;
  if (objection.empty() &&
      (rank < 0 || rank >= config_.num_workers || workers_[rank] || (rank == 0) != peer.own)) {
    objection = "claims a rank that is taken";
  }
  if (!objection.empty()) {
    return TurnAway(peer, Concat("A worker that calls itself rank ", rank, " was turned away from ",
                                 config_.address, ": it ", objection, "."));
  }
  peer.worker = rank;
  workers_[rank] = &peer;
  peer.link.Trust();
  peer.link.Send(Message::kWelcome, greeting.Sign(config_, Greeting::Side::kCoordinator));

  started_ = !call_off_ && std::count(workers_.begin(), workers_.end(), nullptr) == 0;
  if (!started_) return peer.link.Send(Message::kWaiting, DescribeMissing(), FirstMissing());
  listener_guard_.reset();
  listener_ = Descriptor();
  for (Peer* worker : workers_) worker->silence = 0;
  SendToAll(Message::kStart, config_.patience.heartbeat_seconds, FindOutwardIp());
}

// It is loopback only if all have come that way. The last rank is the likeliest to be elsewhere.
std::string Coordinator::FindOutwardIp() const {
  for (int rank = config_.num_workers - 1; rank > 0; --rank) {
    const std::string ip = workers_[rank]->link.own_ip();
    if (!IsLoopback(ip)) return ip;
  }
  return config_.num_workers > 1 ? workers_.back()->link.own_ip() : "";
}

// The token comes first, so that only those who have it learn anything about the job.
std::string Coordinator::FindObjection(const Greeting& greeting, const std::string& proof) const {
  if (!greeting.Verify(config_, Greeting::Side::kWorker, proof)) {
    if (!config_.sign) return "has a COLLECTIVE_TOKEN, but rank 0 has none";
    return proof.empty() ? "has no COLLECTIVE_TOKEN" : "has another COLLECTIVE_TOKEN";
  }
  if (greeting.num_workers != config_.num_workers)
    return Concat("expects ", greeting.num_workers, " workers, not ", config_.num_workers);
  if (greeting.job != Greeting::Of(config_).job)
    return "belongs to another job, or has another list of workers";
  return "";
}

void Coordinator::TurnAway(Peer& peer, const std::string& why) {
  peer.link.Send(Message::kRejected, why);
  peer.finished = true;
  last_rejection_ = why;
}

// Returns the worker that the start-up waits for, or -1 if there is none.
int Coordinator::FirstMissing() const {
  if (call_off_) return 0;
  const auto missing = std::find(workers_.begin() + 1, workers_.end(), nullptr);
  return missing == workers_.end() ? -1 : missing - workers_.begin();
}

std::string Coordinator::DescribeMissing() const {
  if (call_off_) return Concat(call_off_->why.what(), ".");
  std::vector<std::string> missing;
  for (int rank = 1; rank < config_.num_workers; ++rank) {
    if (!workers_[rank]) missing.push_back(Concat("rank ", rank));
  }
  return Concat(Enumerate(missing), " did not connect to ", config_.address, ".",
                last_rejection_.empty() ? "" : " ", last_rejection_);
}

}  // namespace collective::control
