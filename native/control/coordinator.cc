#include "native/control/coordinator.h"

#include <pthread.h>

#include "native/core/timeline.h"

namespace collective::control {
namespace {

constexpr double kGreetingSeconds = 10;
constexpr double kFlushSeconds = 2;
constexpr int kFramesInATurn = 256;  // One talkative peer must not hold up the heartbeats.

}  // namespace

Coordinator::Coordinator(const JobConfig& config, Descriptor listener, Descriptor own_worker)
    : config_(config), listener_(std::move(listener)), workers_(config.num_workers) {
  peers_.emplace_back(std::move(own_worker), true);
  thread_ = std::thread([this] { Serve(); });
  pthread_setname_np(thread_.native_handle(), "coordinator");
}

Coordinator::~Coordinator() {
  stopping_ = true;
  doorbell_.Ring();
  thread_.join();
}

void Coordinator::Serve() {
  while (!stopping_) Poll();
  // Rank 0 may finish first: the others must still get its last answers and its goodbye.
  const Wait flush(kFlushSeconds);
  const auto done = [&](const Peer& peer) {
    return peer.own ? !started_ || peer.finished : peer.link.delivered();
  };
  for (Peer& peer : peers_) ReadFrom(peer);
  while (!std::all_of(peers_.begin(), peers_.end(), done) && !flush.expired()) Poll();
}

void Coordinator::Poll() {
  // Rank 0 comes first, so that it hears of every worker that comes and goes.
  const int door = workers_[0] && !door_is_stuck_ ? listener_.get() : -1;
  std::vector<pollfd> watches{doorbell_.Watch(), {door, POLLIN, 0}};
  bool backlog = false;
  for (const Peer& peer : peers_) {
    watches.push_back(peer.link.Watch());
    backlog |= peer.link.has_frame();
  }
  // An acknowledgement, which a coordinator that is stopping waits for, wakes no poll.
  poll(watches.data(), watches.size(), backlog ? 0 : stopping_ ? 1 : kTickMilliseconds);
  doorbell_.Silence();

  const bool tick = SecondsSince(last_tick_) * 2000 > kTickMilliseconds;
  if (tick) {
    const double lap = attention_.Lap();
    for (Peer& peer : peers_) peer.silence += lap;
  }
  auto watch = watches.begin() + 2;
  for (Peer& peer : peers_) {
    if (watch++->revents || peer.link.has_frame()) ReadFrom(peer);
  }
  if (tick) Tick();
  AnswerInquiries();
  if (call_off_) SpreadCallOff();
  peers_.remove_if([](const Peer& peer) { return peer.finished; });
  if (listener_ && watches[1].revents) AcceptStrangers();
}

void Coordinator::Tick() {
  last_tick_ = Clock::now();
  door_is_stuck_ = false;
  const double timeout = config_.patience.heartbeat_seconds;
  for (Peer& peer : peers_) {
    if (peer.own) continue;
    if (peer.worker < 0 && (started_ || peer.silence > kGreetingSeconds)) peer.finished = true;
    if (started_ && peer.silence > timeout) Dismiss(peer, FellSilent(peer.worker, peer.silence));
  }
  if (!started_) {
    const std::string missing = DescribeMissing();
    if (std::exchange(announced_, missing) != missing)
      SendToAll(Message::kWaiting, missing, FirstMissing());
  } else if (SecondsSince(last_heartbeat_) > HeartbeatInterval(timeout)) {
    last_heartbeat_ = Clock::now();
    SendToAll(Message::kHeartbeat);
  }
}

void Coordinator::ReadFrom(Peer& peer) {
  try {
    peer.link.Flush();
    for (int count = 0; count < kFramesInATurn && !peer.finished; ++count) {
      const auto frame = peer.link.Receive();
      if (!frame) break;
      Handle(peer, Reader(*frame));
    }
    if (peer.link.TakeHeard() && peer.worker >= 0) peer.silence = 0;
    if (peer.link.ended()) Dismiss(peer, Died(peer.worker));
  } catch (const Error&) {
    Dismiss(peer, BrokeProtocol(peer.worker, "was dropped for sending a malformed message"));
  }
}

void Coordinator::Handle(Peer& peer, Reader frame) {
  const auto message = frame.Get<Message>();
  if (peer.worker < 0) return HandleStranger(peer, message, frame);
  if (!started_) Malformed();
  switch (message) {
    case Message::kHeartbeat:
      return;
    case Message::kPart:
      return AddPart(peer, frame);
    case Message::kWithdraw:
      return Withdraw(peer, frame);
    case Message::kInquire:
      return Inquire(peer, frame.Get<std::string>());
    case Message::kReport:
      return AddReport(peer, frame);
    case Message::kAbort:
      return ForwardAbort(frame);
    case Message::kRetire: {
      const auto group = frame.Get<std::string>();
      return SendToAll(message, group, frame.Get<uint64_t>(), peer.worker);
    }
    case Message::kTimeline:
      return SendToAll(message, frame.Get<uint8_t>());
    case Message::kTrace:
      return timeline::Write(frame.Get<std::string>());
    case Message::kGoodbye:
      return Dismiss(peer, frame.GetError(kMaxReasonBytes), true);
    default:
      Malformed();
  }
}

void Coordinator::AddPart(Peer& peer, Reader& frame) {
  const auto channel = frame.Get<std::string>();
  const int rank = frame.Get<int>(), size = frame.Get<int>();
  Part part{peer.worker, frame.Get<std::string>()};
  Round& round = rounds_[channel];
  if (round.parts.empty()) round = Round{size, 0, {}};
  round.bytes += part.bytes.size();
  if (size != round.size || size > kMaxGroupSize || rank < 0 || rank >= size ||
      round.bytes > kMaxRoundBytes || !round.parts.emplace(rank, std::move(part)).second) {
    Malformed();
  }
  if (static_cast<int>(round.parts.size()) < size) return;

  std::vector<std::string> whole;
  for (auto& [_, each] : round.parts) whole.push_back(std::move(each.bytes));
  for (const auto& [receiver, each] : round.parts) {
    if (Peer* to = workers_[each.worker]) to->link.Send(Message::kWhole, channel, receiver, whole);
  }
  rounds_.erase(channel);
}

void Coordinator::Withdraw(Peer& peer, Reader& frame) {
  const auto channel = frame.Get<std::string>();
  const int rank = frame.Get<int>();
  const auto found = rounds_.find(channel);
  if (found == rounds_.end() || !found->second.parts.count(rank)) return;  // It is answered.
  Round& round = found->second;
  std::vector<int> missing;
  for (int r = 0; r < round.size; ++r) {
    if (!round.parts.count(r)) missing.push_back(r);
  }
  // A rank that timed out stays counted, so that the next to time out does not blame it.
  if (frame.Get<uint8_t>()) round.bytes -= round.parts.extract(rank).mapped().bytes.size();
  peer.link.Send(Message::kWithdrawn, channel, rank, missing);
}

// Every rank of a group that ends sends one, but few say anything new.
void Coordinator::ForwardAbort(Reader& frame) {
  const auto group = frame.Get<std::string>();
  const auto after = frame.Get<uint64_t>();
  const Error why = frame.GetError(kMaxReasonBytes);
  const auto [known, is_first] = aborted_after_.emplace(group, after);
  if (!is_first && known->second <= after) return;
  known->second = after;
  rounds_.erase(group);
  SendToAll(Message::kAbort, group, after, why);
}

void Coordinator::Inquire(Peer& peer, const std::string& group) {
  for (auto& [_, inquiry] : inquiries_) {
    if (inquiry.group == group) return void(inquiry.askers.insert(peer.worker));
  }
  Inquiry& inquiry = inquiries_[++inquiries_made_];
  inquiry.group = group;
  inquiry.askers.insert(peer.worker);
  for (const Peer* worker : workers_) {
    if (worker) inquiry.awaited.insert(worker->worker);
  }
  SendToAll(Message::kQuestion, group, inquiries_made_);
}

void Coordinator::AddReport(Peer& peer, Reader& frame) {
  const auto found = inquiries_.find(frame.Get<uint64_t>());
  const auto positions = frame.GetVector<Position>();
  if (found == inquiries_.end() || !found->second.awaited.erase(peer.worker)) return;
  std::vector<Position>& all = found->second.positions;
  if (all.size() + positions.size() > kMaxGroupSize) Malformed();
  all.insert(all.end(), positions.begin(), positions.end());
}

void Coordinator::AnswerInquiries() {
  for (auto next = inquiries_.begin(); next != inquiries_.end();) {
    const auto entry = next++;
    const Inquiry& inquiry = entry->second;
    if (!inquiry.awaited.empty() && SecondsSince(inquiry.since) < kInquirySeconds) continue;
    for (int asker : inquiry.askers) {
      if (Peer* to = workers_[asker])
        to->link.Send(Message::kPositions, inquiry.group, inquiry.positions,
                      inquiry.awaited.empty());
    }
    inquiries_.erase(entry);
  }
}

void Coordinator::Dismiss(Peer& peer, const Error& why, bool said_goodbye) {
  if (std::exchange(peer.finished, true) || peer.worker < 0) return;
  if (started_) {
    // The worker itself hears too: if it was only frozen, it must not blame rank 0 when it wakes.
    SendToAll(Message::kDeparture, peer.worker, said_goodbye, Named(peer.worker, why));
  } else {
    SendToAll(Message::kRejected,
              Concat("rank ", peer.worker, " left before the job could start: ", DescribeMissing()),
              peer.worker);
  }
  workers_[peer.worker] = nullptr;
  for (auto& [_, inquiry] : inquiries_) inquiry.awaited.erase(peer.worker);
}

}  // namespace collective::control
