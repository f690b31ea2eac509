#include "native/control/rendezvous.h"

#include <thread>

#include "native/core/process.h"

namespace collective::control {
namespace {

using Side = Greeting::Side;

// One connection's try at the rendezvous.
class Attempt {
 public:
  Attempt(const JobConfig& config, Link& link, Latecomers& status)
      : config_(config), link_(link), status_(status), greeting_(Greeting::Of(config)) {
    link_.Send(Message::kHello, kMagic, greeting_.version, greeting_.nonce, greeting_.job,
               greeting_.rank, greeting_.num_workers);
  }

  // Returns the heartbeat timeout once the job starts. Returns nothing if the wait is over, or if
  // another attempt may yet find the coordinator.
  std::optional<double> Run(const Wait& wait) {
    while (!wait.expired() && !wait.cancelled() && !link_.ended()) {
      pollfd watch = link_.Watch();
      poll(&watch, 1, kPollInterval.count());
      link_.Flush();
      try {
        while (const auto frame = link_.Receive()) {
          if (const auto seconds = Handle(Reader(*frame))) return seconds;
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
  std::optional<double> Handle(Reader frame) {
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
      if (const auto seconds = frame.Get<double>(); seconds > 0) return seconds;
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

Descriptor StartCoordinator(const JobConfig& config, const Wait& wait, Membership& membership) {
  Descriptor listener;
  if (config.num_workers > 1) {
    listener = Listen(config.address, wait);
    membership.interface = FindInterface(listener);
  }
  if (!membership.interface.loopback && !config.sign) {
    Warn(Concat("rank 0 listens on ", config.address,
                " with no token, so anyone who reaches it can join the job. Give all workers the "
                "same secret in COLLECTIVE_TOKEN."));
  }
  auto [own_end, coordinator_end] = ConnectedPair();
  membership.coordinator =
      std::make_unique<Coordinator>(config, std::move(listener), std::move(coordinator_end));
  return std::move(own_end);
}

// Many systems resolve their own name to a loopback address.
std::string AdviseOnLoopback(const JobConfig& config, const Interface& interface) {
  const auto begins = [&](const char* text) { return config.address.rfind(text, 0) == 0; };
  const bool meant = begins("127.") || begins("localhost:") || begins("[::1]");
  if (config.rank != 0 || !interface.loopback || meant) return "";
  return " On this host that name means loopback, which other hosts cannot reach: give an address.";
}

Membership AwaitStart(const JobConfig& config, const Wait& wait) {
  Membership membership;
  while (true) {
    Descriptor socket;
    std::string why_not = "it does not answer as one";
    if (config.rank != 0) {
      socket = Connect(config.address, wait, why_not);
      if (socket) membership.interface = FindInterface(socket);
    } else if (!membership.coordinator) {
      socket = StartCoordinator(config, wait, membership);
    }
    Latecomers status{Concat("rank 0 was not found at ", config.address, " (", why_not, ").")};
    if (config.rank != 0) status.worker = 0;
    if (socket) {
      membership.link = std::make_unique<Link>(std::move(socket));
      if (const auto seconds = Attempt(config, *membership.link, status).Run(wait)) {
        membership.heartbeat_seconds = *seconds;
        return membership;
      }
    }
    if (wait.cancelled()) Fail(ErrorKind::kCancelled, "the start-up was cancelled");
    if (wait.expired()) {
      throw Blame(status.worker, ErrorKind::kTimeout, "rank ", config.rank, " waited ",
                  wait.seconds(), " s for the job to start: ", status.text,
                  AdviseOnLoopback(config, membership.interface),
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
