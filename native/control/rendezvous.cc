#include "native/control/rendezvous.h"

#include <thread>

#include "native/core/process.h"

namespace collective::control {
namespace {

using Side = Greeting::Side;

// Rank 0 is mostly just late, so a worker looks elsewhere only after this long.
constexpr double kSearchAfterSeconds = 1;

// What the kStart message says.
struct Start {
  double heartbeat_seconds;
  std::string outward_ip;
};

// One connection's try at the rendezvous.
class Attempt {
 public:
  Attempt(const JobConfig& config, Link& link, Latecomers& status)
      : config_(config), link_(link), status_(status), greeting_(Greeting::Of(config)) {
    link_.Send(Message::kHello, kMagic, greeting_.version, greeting_.nonce, greeting_.job,
               greeting_.rank, greeting_.num_workers);
  }

  // Returns once the job starts. Returns nothing if the wait is over, or if another attempt may yet
  // find the coordinator.
  std::optional<Start> Run(const Wait& wait) {
    while (!wait.expired() && !wait.cancelled() && !link_.ended()) {
      pollfd watch = link_.Watch();
      poll(&watch, 1, kPollInterval.count());
      link_.Flush();
      try {
        while (const auto frame = link_.Receive()) {
          if (const auto start = Handle(Reader(*frame))) return start;
        }
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kSystem) throw;
        return std::nullopt;  // Some other program has the port.
      }
    }
    if (!link_.ended() || !admitted_) return std::nullopt;
    MarkAsVictim();
    throw Blame(0, ErrorKind::kPeerFailed,
                "rank 0 left before the job could start: ", status_.text);
  }

 private:
  std::optional<Start> Handle(Reader frame) {
    const auto message = frame.Get<Message>();
    if (message == Message::kRejected) {
      const auto why = frame.Get<std::string>();
      if (!admitted_) throw Error(ErrorKind::kPeerFailed, Cause::kInvalid, config_.rank, why);
      MarkAsVictim();
      throw Blame(frame.GetWorker(), ErrorKind::kPeerFailed, why);
    } else if (message == Message::kChallenge && greeting_.challenge.empty()) {
      greeting_.challenge = frame.Get<std::string>();
      link_.Send(Message::kProof, greeting_.Sign(config_, Side::kWorker));
    } else if (message == Message::kWelcome && !greeting_.challenge.empty()) {
      admitted_ = greeting_.Verify(config_, Side::kCoordinator, frame.Get<std::string>());
      if (!admitted_) {
        throw Error(ErrorKind::kPeerFailed, Cause::kInvalid, std::nullopt,
                    Concat("whoever listens at ", config_.address,
                           " is not rank 0: it does not know this worker's COLLECTIVE_TOKEN"));
      }
      link_.Trust();
    } else if (message == Message::kWaiting && admitted_) {
      status_ = {frame.Get<std::string>(), frame.GetWorker()};
    } else if (message == Message::kCalledOff && admitted_) {
      if (config_.rank != 0) MarkAsVictim();
      throw frame.GetError(kMaxReasonBytes);
    } else if (message == Message::kStart && admitted_) {
      if (const auto seconds = frame.Get<double>(); seconds > 0)
        return Start{seconds, frame.Get<std::string>()};
      Malformed();
    } else {
      Malformed();
    }
    return std::nullopt;
  }

  const JobConfig& config_;
  Link& link_;
  Latecomers& status_;
  Greeting greeting_;
  bool admitted_ = false;
};

Descriptor OpenListener(const JobConfig& config, const Wait& wait, std::string& advice) {
  const std::string why = WhyListenEverywhere(config.address, config.on_one_host, wait);
  Descriptor listener = Listen(config.address, !why.empty());
  if (!why.empty()) {
    Warn(Concat(config.address, " ", why, ", so rank 0 listens on that port of all interfaces."));
    advice = Concat(" That address ", why, ": check that it leads the other workers here.");
  }
  if (!IsLoopback(OwnIp(listener)) && !config.sign) {
    Warn(Concat("rank 0 listens on ", config.address,
                " with no token, so anyone who reaches it can join the job. Give all workers the "
                "same secret in COLLECTIVE_TOKEN."));
  }
  return listener;
}

Descriptor StartCoordinator(const JobConfig& config, Descriptor listener, Membership& membership) {
  auto [own_end, coordinator_end] = ConnectedPair();
  membership.coordinator =
      std::make_unique<Coordinator>(config, std::move(listener), std::move(coordinator_end));
  return std::move(own_end);
}

// Looks for rank 0 at its address, and at the others where it may be.
class Search {
 public:
  explicit Search(const JobConfig& config) : config_(config) {}

  // Tries the address, and one of the others. `why_not` says what was wrong with the first.
  Descriptor Next(const Wait& wait, std::string& why_not) {
    const std::vector<std::string>& others = config_.other_addresses;
    if (Descriptor socket = Connect(config_.address, wait, why_not)) return socket;
    // An address that is slow to fail must not hold up the search of a long list.
    const Wait turn(kSearchAfterSeconds);
    const size_t most = SecondsSince(last_try_) > kSearchAfterSeconds ? others.size() : 1;
    std::string ignored;
    for (size_t tried = 0; tried < most && IsDue() && !turn.expired(); ++tried) {
      if (Descriptor socket = Connect(others[tries_++ % others.size()], wait, ignored))
        return socket;
    }
    last_try_ = Clock::now();
    return Descriptor();
  }

 private:
  bool IsDue() const {
    return !config_.other_addresses.empty() && SecondsSince(began_) > kSearchAfterSeconds;
  }

  const JobConfig& config_;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point last_try_ = began_;
  size_t tries_ = 0;
};

// Rank 0, and those that have reached it over loopback, take the interface that other hosts use.
Interface ChooseInterface(int rank, const std::string& own_ip, const std::string& outward_ip) {
  if (rank == 0) return outward_ip.empty() ? Interface() : FindInterface(outward_ip);
  if (IsLoopback(own_ip) && !IsLoopback(outward_ip) && !outward_ip.empty()) {
    if (const Interface outward = FindInterface(outward_ip); !outward.name.empty()) return outward;
  }
  return FindInterface(own_ip);
}

Membership AwaitStart(const JobConfig& config, const Wait& wait) {
  Membership membership;
  Search search(config);
  std::string advice;
  while (true) {
    Descriptor socket;
    std::string why_not = "it does not answer as one";
    if (config.rank != 0) {
      socket = search.Next(wait, why_not);
    } else if (!membership.coordinator) {
      Descriptor listener;
      if (config.num_workers > 1) listener = OpenListener(config, wait, advice);
      socket = StartCoordinator(config, std::move(listener), membership);
    }
    const size_t others = config.other_addresses.size();
    Latecomers status{Concat("rank 0 was not found at ", config.address, " (", why_not, ")",
                             others ? Concat(", nor at ", others, " other address(es).") : ".")};
    if (config.rank != 0) status.worker = 0;
    if (socket) {
      membership.link = std::make_unique<Link>(std::move(socket));
      if (const auto start = Attempt(config, *membership.link, status).Run(wait)) {
        membership.heartbeat_seconds = start->heartbeat_seconds;
        membership.interface =
            ChooseInterface(config.rank, membership.link->own_ip(), start->outward_ip);
        return membership;
      }
    }
    if (wait.cancelled()) Fail(ErrorKind::kCancelled, "the start-up was cancelled");
    if (wait.expired()) {
      throw Blame(status.worker, ErrorKind::kTimeout, "rank ", config.rank, " waited ",
                  wait.seconds(), " s for the job to start: ", status.text, advice,
                  " COLLECTIVE_STARTUP_TIMEOUT sets how long a strategy waits.");
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace

Membership Rendezvous(const JobConfig& config, const Wait& wait) {
  try {
    return AwaitStart(config, wait);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kPeerFailed || error.kind() == ErrorKind::kTimeout) throw;
    // A bad address, a socket that failed, or a caller that gave up.
    throw Blame(config.rank, error.kind(), error.what());
  }
}

}  // namespace collective::control
