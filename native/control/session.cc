#include "native/control/session.h"

#include <pthread.h>

#include "native/core/process.h"
#include "native/core/timeline.h"

namespace collective::control {
namespace {

// How long the coordinator gets to confirm a withdrawal, or to take a goodbye.
constexpr double kConfirmSeconds = 2;
constexpr double kTransferSeconds = 30;
// What a peer's transfer gets once rank 0, through which it would be asked about, has left.
constexpr std::chrono::seconds kUnseenTransfer{1};

struct AllSessions {
  std::mutex mutex;
  std::vector<std::weak_ptr<Session>> sessions;
};

// A forked child starts with none: it must not speak for its parent.
AllSessions& GetAllSessions() {
  static AllSessions* all = [] {
    pthread_atfork(nullptr, nullptr, [] { all = new AllSessions; });
    return new AllSessions;
  }();
  return *all;
}

// The job has started by now, so the others must hear why this worker does not stay.
Doorbell MakeDoorbell(int rank, Link& link) {
  try {
    return Doorbell();
  } catch (const Error& error) {
    const Error why(ErrorKind::kPeerFailed, Cause::kSystem, rank, error.what());
    link.Send(Message::kGoodbye, why);
    throw Named(rank, why);
  }
}

}  // namespace

std::shared_ptr<Session> Session::Start(const JobConfig& config, const Wait& wait) {
  auto session = MakeForThisProcess<Session>(config, wait);
  auto& [mutex, sessions] = GetAllSessions();
  const std::lock_guard lock(mutex);
  const auto gone = [](const std::weak_ptr<Session>& each) { return each.expired(); };
  sessions.erase(std::remove_if(sessions.begin(), sessions.end(), gone), sessions.end());
  sessions.push_back(session);
  return session;
}

std::vector<std::shared_ptr<Session>> Session::All() {
  auto& [mutex, sessions] = GetAllSessions();
  const std::lock_guard lock(mutex);
  std::vector<std::shared_ptr<Session>> alive;
  for (const auto& each : sessions) {
    if (auto session = each.lock()) alive.push_back(std::move(session));
  }
  return alive;
}

void Session::LeaveAll(const std::string& last_words) {
  for (const auto& session : All()) session->Leave(ValidUtf8(last_words, kMaxReasonBytes));
}

void Session::RetireAll(bool tell_peers) {
  for (const auto& session : All()) {
    const std::lock_guard lock(session->mutex_);
    session->has_retired_ = true;
    if (!tell_peers || !session->last_words_.empty()) continue;
    for (const auto& [seat, weak] : session->enrolled_) {
      if (const auto progress = weak.lock())
        session->Send(Message::kRetire, seat.first, progress->finished());
    }
  }
}

Session::Session(const JobConfig& config, const Wait& wait)
    : rank_(config.rank),
      membership_(Rendezvous(config, wait)),
      patience_{membership_.heartbeat_seconds, config.patience.warning_seconds},
      doorbell_(MakeDoorbell(rank_, *membership_.link)) {
  thread_ = std::thread([this] { Listen(); });
  pthread_setname_np(thread_.native_handle(), "heartbeat");
}

void Session::Leave(const std::string& last_words) {
  if (timeline::IsRecording()) CollectTimeline();
  {
    std::unique_lock lock(mutex_);
    for (const auto& [seat, weak] : std::map(enrolled_)) {
      if (const auto progress = weak.lock()) AwaitTransfers(lock, seat.first, *progress);
    }
    if (!last_words_.empty()) return;
    last_words_ = last_words;
    const Error goodbye = Blame(rank_, ErrorKind::kPeerFailed, last_words);
    const Error why = Named(rank_, goodbye);
    for (const auto& [seat, weak] : enrolled_) {
      if (const auto progress = weak.lock()) Announce(seat.first, {progress->completed(), why});
    }
    Send(Message::kGoodbye, goodbye);
    AddDeparture({rank_, true, why});
  }
  doorbell_.Ring();
  thread_.join();
  membership_.coordinator.reset();
}

void Session::Listen() {
  Link& link = *membership_.link;
  Attention attention;
  double silence = 0, leaving = 0;
  Clock::time_point last_heartbeat = Clock::now();
  for (std::unique_lock lock(mutex_);;) {
    const double lap = attention.Lap();
    std::optional<Error> loss;  // Of rank 0.
    try {
      link.Flush();
      while (const auto frame = link.Receive()) Handle(Reader(*frame));
      silence = link.TakeHeard() || rank_ == 0 ? 0 : silence + lap;
      if (silence > patience_.heartbeat_seconds) loss = FellSilent(0, silence);
      if (link.ended()) loss = Died(0);
    } catch (const Error&) {
      loss = BrokeProtocol(0, "sent a malformed message");
    }
    const bool left = !last_words_.empty();
    const bool dismissed = std::any_of(departures_.begin(), departures_.end(),
                                       [&](const Departure& each) { return each.worker == rank_; });
    if (loss && !dismissed) {
      AddDeparture({0, false, Named(0, *loss)});
      // Rank 0 reads this if it wakes.
      link.Send(Message::kGoodbye,
                loss->Reworded("has left the job, because rank 0 ", loss->what()));
    }
    disconnected_ = loss || (left && (link.delivered() || (leaving += lap) > kConfirmSeconds));
    changed_.notify_all();
    if (disconnected_) return;

    if (!left && SecondsSince(last_heartbeat) > HeartbeatInterval(patience_.heartbeat_seconds)) {
      last_heartbeat = Clock::now();
      link.Send(Message::kHeartbeat);
      SendTrace();
    }
    pollfd watches[] = {doorbell_.Watch(), link.Watch()};
    lock.unlock();
    poll(watches, 2, kTickMilliseconds);
    doorbell_.Silence();
    lock.lock();
  }
}

void Session::Handle(Reader frame) {
  const auto message = frame.Get<Message>();
  if (message == Message::kHeartbeat) return;
  if (message == Message::kTimeline) {
    const bool on = frame.Get<uint8_t>();
    return rank_ == 0 ? void() : timeline::SetRecording(on);
  }
  if (message == Message::kDeparture)
    return AddDeparture({frame.Get<int>(), frame.Get<uint8_t>() != 0, frame.GetError()});

  const auto group_id = frame.Get<std::string>();
  if (message == Message::kAbort) {
    AddEnding(group_id, {frame.Get<uint64_t>(), frame.GetError()});
  } else if (message == Message::kRetire) {
    retirements_.emplace(group_id, Retirement{frame.Get<uint64_t>(), frame.Get<int>()});
  } else if (message == Message::kQuestion) {
    std::vector<Position> positions;
    for (const auto& [seat, weak] : enrolled_) {
      const auto progress = seat.first == group_id ? weak.lock() : nullptr;
      if (progress) positions.push_back(progress->Read(seat.second));
    }
    SendTrace();
    Send(Message::kReport, frame.Get<uint64_t>(), positions);
  } else if (message == Message::kPositions) {
    const Reports reports{frame.GetVector<Position>(), frame.Get<uint8_t>() != 0};
    for (auto& [asked, answer] : inquiries_) {
      if (asked == group_id) answer = reports;
    }
  } else if (message == Message::kWhole || message == Message::kWithdrawn) {
    const auto answer = answers_.find({group_id, frame.Get<int>()});
    if (answer == answers_.end()) return;
    if (message == Message::kWhole) answer->second.whole = frame.GetVector<std::string>();
    if (message == Message::kWithdrawn) answer->second.missing = frame.GetVector<int>();
  } else {
    Malformed();
  }
}

void Session::AddDeparture(Departure departure) {
  const auto same = [&](const Departure& each) { return each.worker == departure.worker; };
  if (std::none_of(departures_.begin(), departures_.end(), same))
    departures_.push_back(std::move(departure));
}

// Returns whether it ends any call that was not ended before.
bool Session::AddEnding(const std::string& group_id, Ending ending) {
  std::vector<Ending>& known = endings_[group_id];
  if (!known.empty() && known.back().after <= ending.after) return false;
  known.push_back(std::move(ending));
  return true;
}

void Session::Announce(const std::string& group_id, const Ending& ending) {
  if (AddEnding(group_id, ending)) Send(Message::kAbort, group_id, ending.after, ending.why);
  changed_.notify_all();
}

void Session::Abort(const Group& group, const Error& error) {
  const std::lock_guard lock(mutex_);
  const Error why = error.Reworded(ValidUtf8(error.what(), kMaxReasonBytes));
  Announce(group.id, {group.progress->completed(), why});
}

bool Session::WillEnd(const Group& group) {
  const std::lock_guard lock(mutex_);
  return endings_.count(group.id) > 0;
}

void Session::Enrol(const Group& group) {
  const std::lock_guard lock(mutex_);
  for (auto entry = enrolled_.begin(); entry != enrolled_.end();) {
    entry = entry->second.expired() ? enrolled_.erase(entry) : std::next(entry);
  }
  enrolled_[{group.id, group.rank}] = group.progress;
}

Session::Reports Session::Inquire(std::unique_lock<std::mutex>& lock, const std::string& group_id) {
  const auto entry = inquiries_.emplace(group_id, std::nullopt);
  Send(Message::kInquire, group_id);
  changed_.wait_for(lock, std::chrono::duration<double>(2 * kInquirySeconds),
                    [&] { return entry->second || disconnected_; });
  return inquiries_.extract(entry).mapped().value_or(Reports());
}

std::vector<Position> Session::Locate(const Group& group) {
  std::unique_lock lock(mutex_);
  std::vector<Position> positions = Inquire(lock, group.id).positions;
  const auto senseless = [&](const Position& each) {
    return each.rank < 0 || each.rank >= group.size() || each.operation >= kNumOperations;
  };
  positions.erase(std::remove_if(positions.begin(), positions.end(), senseless), positions.end());
  return positions;
}

void Session::AwaitTransfers(const Group& group) {
  std::unique_lock lock(mutex_);
  AwaitTransfers(lock, group.id, *group.progress);
}

void Session::AwaitTransfers(std::unique_lock<std::mutex>& lock, const std::string& group_id,
                             const Progress& own) {
  const Position here = own.Read(0);
  // A rank that leaves in the middle of a call fails it anyway.
  if (!own.uses_gpu() || here.transferred != here.entered) return;
  const auto is_transferring = [&](const Position& peer) {
    return peer.transferred < here.transferred;
  };
  for (const Wait limit(kTransferSeconds); !limit.expired() && !endings_.count(group_id);) {
    if (disconnected_) return void(changed_.wait_for(lock, kUnseenTransfer, [] { return false; }));
    const auto [positions, from_all] = Inquire(lock, group_id);
    if (from_all && std::none_of(positions.begin(), positions.end(), is_transferring)) return;
    changed_.wait_for(lock, kPollInterval);
  }
}

// Without rank 0 no fault would be noticed, so its loss ends even the groups that it is not in.
bool Session::Concerns(const Departure& departure, const Group& group) const {
  if (departure.worker == 0 && !departure.said_goodbye) return true;
  return std::any_of(group.members.begin(), group.members.end(),
                     [&](const Member& member) { return member.worker == departure.worker; });
}

std::optional<Error> Session::FindDeparture(const Group& group) {
  const std::lock_guard lock(mutex_);
  for (const Departure& departure : departures_) {
    if (Concerns(departure, group)) return departure.why;
  }
  return std::nullopt;
}

std::optional<Error> Session::FindRetirement(const Group& group) {
  const std::lock_guard lock(mutex_);
  const auto found = retirements_.find(group.id);
  if (has_retired_ || found == retirements_.end()) return std::nullopt;
  const auto [after, worker] = found->second;
  if (group.progress->finished() < after) return std::nullopt;
  return Blame(worker, ErrorKind::kPeerFailed, "rank ", worker,
               " has left the job: it finished or exited, though its process still waits for a "
               "thread or a child that is not a daemon");
}

std::optional<Error> Session::FindFailure(const Group& group, double grace_seconds) {
  const std::lock_guard lock(mutex_);
  return FindFailureLocked(group, grace_seconds);
}

std::optional<Error> Session::FindFailureLocked(const Group& group, double grace_seconds) const {
  const auto endings = endings_.find(group.id);
  const bool ended = endings != endings_.end();
  std::optional<Error> failure;
  for (size_t i = 0; ended && !failure && i < endings->second.size(); ++i) {
    const Ending& ending = endings->second[i];
    if (ending.after <= group.progress->finished()) failure = ending.why;
  }
  // A survivor that leaves after a loss must not be blamed in place of the lost worker.
  if (failure && failure->kind() == ErrorKind::kPeerFailed) grace_seconds = 0;
  for (const Departure& departure : departures_) {
    // A worker that says goodbye has first ended its groups, each at the right call.
    if (!Concerns(departure, group) || (departure.said_goodbye && ended)) continue;
    if (SecondsSince(departure.when) >= grace_seconds) return departure.why;
  }
  return failure;
}

std::vector<std::string> Session::Round(const Group& group, const std::string& bytes,
                                        const Wait& wait) {
  Stall stall(wait);
  std::unique_lock lock(mutex_);
  if (auto failure = FindFailureLocked(group, 0)) throw *failure;
  const auto [entry, is_new] = answers_.try_emplace({group.id, group.rank});
  if (!is_new)
    throw Blame(rank_, ErrorKind::kInvalid, "two threads of ", group.own_name(),
                " used its job at once");
  std::shared_ptr<void> forget(nullptr, [&, entry = entry](void*) {
    if (!lock) lock.lock();
    answers_.erase(entry);
  });
  Answer& answer = entry->second;
  Send(Message::kPart, group.id, group.rank, group.size(), bytes);

  std::optional<Wait> withdrawal;
  bool cancelled = false;
  Clock::time_point checked = Clock::now();
  while (true) {
    if (answer.whole && answer.whole->size() != group.members.size()) Malformed();
    if (answer.whole) return std::move(*answer.whole);
    if (auto failure = FindFailureLocked(group, 0)) throw *failure;
    // An answer comes before the news of a departure, and through rank 0, in the group or not.
    for (const Departure& departure : departures_) {
      if (departure.worker == 0 || Concerns(departure, group)) throw departure.why;
    }
    if (answer.missing && !withdrawal) Malformed();
    if (answer.missing || (withdrawal && withdrawal->expired())) break;

    if (!withdrawal && (cancelled || wait.expired())) {
      Send(Message::kWithdraw, group.id, group.rank, cancelled);
      withdrawal.emplace(kConfirmSeconds);
    }
    changed_.wait_for(lock, kPollInterval);
    if (withdrawal || Clock::now() - checked < kPollInterval) continue;
    lock.unlock();  // The caller's check may take locks of its own.
    stall.Tick();
    cancelled = wait.cancelled();
    checked = Clock::now();
    lock.lock();
  }
  if (!answer.missing)
    throw Blame(0, ErrorKind::kTimeout, "rank 0 does not answer ", group.own_name());
  if (cancelled) throw group.Cancelled();
  for (int rank : *answer.missing) {
    if (rank < 0 || rank >= group.size()) Malformed();
  }
  const Latecomers late = group.NameLatecomers(*answer.missing);
  lock.unlock();
  throw wait.Timeout(group.own_name(), late);
}

}  // namespace collective::control
