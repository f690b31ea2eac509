#pragma once

#include <atomic>
#include <list>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "native/control/greeting.h"
#include "native/control/link.h"

namespace collective::control {

// Rank 0's thread that admits the workers, relays their small exchanges and announces departures.
// It stops listening once the job is complete, which frees the address for the next job.
class Coordinator {
 public:
  // `own_worker` leads to rank 0's Session, which is a client like any other.
  Coordinator(const JobConfig& config, Descriptor listener, Descriptor own_worker);
  ~Coordinator();

 private:
  struct Peer {
    Peer(Descriptor socket, bool own) : link(std::move(socket)), own(own) {}
    Link link;
    const bool own;
    std::optional<Greeting> greeting;
    int worker = -1;     // Until it has been admitted.
    double silence = 0;  // In seconds. A stranger's counts from when it connected.
    bool finished = false;
  };
  struct Part {
    int worker;
    std::string bytes;
  };
  struct Round {
    int size = 0;
    size_t bytes = 0;
    std::map<int, Part> parts;
  };
  // Workers that ask about a group at the same time share one.
  struct Inquiry {
    std::string group;
    std::set<int> askers, awaited;
    std::vector<Position> positions;
    Clock::time_point since = Clock::now();
  };
  // A start-up that rank 0 cannot complete. It goes on admitting workers, only to tell them why.
  struct CallOff {
    Error why;
    std::set<int> told = {};
    Clock::time_point since = Clock::now();
  };

  void Serve();
  void Poll();
  void Tick();
  void ReadFrom(Peer& peer);
  void Handle(Peer& peer, Reader frame);
  void Dismiss(Peer& peer, const Error& why, bool said_goodbye = false);

  // admission.cc
  void AcceptStrangers();
  void MakeRoom(const Error& shortage);
  void SpreadCallOff();
  void HandleStranger(Peer& peer, Message message, Reader& frame);
  std::string FindObjection(const Greeting& greeting, const std::string& proof) const;
  void TurnAway(Peer& peer, const std::string& why);
  std::string DescribeMissing() const;
  int FirstMissing() const;
  std::string FindOutwardIp() const;

  void AddPart(Peer& peer, Reader& frame);
  void Withdraw(Peer& peer, Reader& frame);
  void ForwardAbort(Reader& frame);
  void Inquire(Peer& peer, const std::string& group);
  void AddReport(Peer& peer, Reader& frame);
  void AnswerInquiries();

  template <typename... Fields>
  void SendToAll(Message message, const Fields&... fields) {
    for (Peer* peer : workers_) {
      if (peer) peer->link.Send(message, fields...);
    }
  }

  const JobConfig config_;
  Descriptor listener_;
  std::optional<ForkGuard> listener_guard_{listener_};
  std::list<Peer> peers_;
  std::vector<Peer*> workers_;
  std::map<std::string, Round> rounds_;
  std::map<std::string, uint64_t> aborted_after_;
  std::map<uint64_t, Inquiry> inquiries_;
  uint64_t inquiries_made_ = 0;
  std::string last_rejection_;
  std::string announced_;  // The last word on who is missing.
  bool started_ = false;
  bool door_is_stuck_ = false;  // No connection can be accepted, until the next tick at least.
  std::optional<CallOff> call_off_;
  Attention attention_;
  Clock::time_point last_tick_ = Clock::now(), last_heartbeat_ = Clock::now();
  Doorbell doorbell_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace collective::control
