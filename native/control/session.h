#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "native/control/rendezvous.h"
#include "native/core/group.h"

namespace collective::control {

// A worker's membership of a job. A thread of its own listens to the coordinator and keeps up the
// heartbeat, whatever the program is doing. All methods are thread-safe.
class Session final : public Supervisor {
 public:
  static constexpr char kFinished[] =
      "has left the job: it finished or exited, or closed its strategy";

  // Returns once every worker has come to the rendezvous.
  static std::shared_ptr<Session> Start(const JobConfig& config, const Wait& wait);
  // Takes this process out of all its jobs. `last_words` follow its name in the others' errors.
  static void LeaveAll(const std::string& last_words);
  // Notes that this process's main thread has ended. It stays in its jobs, for its other threads.
  static void RetireAll(bool tell_peers);

  // Starts recording the calls of all this process's jobs. Given a path, it writes the file, and
  // has the other workers of the jobs in which it is rank 0 record too.
  static void StartTimeline(const std::optional<std::string>& path);
  static void StopTimeline();

  Session(const JobConfig& config, const Wait& wait);
  ~Session() override { Leave(kFinished); }

  const Interface& interface() const { return membership_.interface; }

  // Returns the bytes that each rank of `group` gave. If cancelled before all have, it withdraws
  // and leaves the group usable.
  std::vector<std::string> Round(const Group& group, const std::string& bytes, const Wait& wait);

  Patience patience() const override { return patience_; }
  void Enrol(const Group& group) override;
  std::vector<Position> Locate(const Group& group) override;
  void AwaitTransfers(const Group& group) override;
  std::optional<Error> FindDeparture(const Group& group) override;
  std::optional<Error> FindRetirement(const Group& group) override;
  void Abort(const Group& group, const Error& error) override;
  std::optional<Error> FindFailure(const Group& group, double grace_seconds) override;
  bool WillEnd(const Group& group) override;
  void Trace(const Group& group, const std::string& events) override;

 private:
  using Seat = std::pair<std::string, int>;  // A group's id, and a rank in it.
  struct Answer {
    std::optional<std::vector<std::string>> whole;
    std::optional<std::vector<int>> missing;  // Set once withdrawn.
  };
  struct Reports {
    std::vector<Position> positions;
    bool from_all = false;  // If so, a rank with no position has closed or left.
  };
  struct Departure {
    int worker;
    bool said_goodbye;
    Error why;  // It blames another worker if this one left because of that one.
    Clock::time_point when = Clock::now();
  };
  struct Ending {
    uint64_t after;  // Calls up to this one may still complete.
    Error why;
  };
  struct Retirement {
    uint64_t after;  // The worker had finished the calls up to this one.
    int worker;
  };

  static std::vector<std::shared_ptr<Session>> All();
  void SwitchTimeline(bool on);
  void CollectTimeline();
  void Listen();
  void Leave(const std::string& last_words);
  // The methods below require `mutex_` to be held.
  Reports Inquire(std::unique_lock<std::mutex>& lock, const std::string& group_id);
  void AwaitTransfers(std::unique_lock<std::mutex>& lock, const std::string& group_id,
                      const Progress& own);
  void SendTrace();
  void Handle(Reader frame);
  void AddDeparture(Departure departure);
  bool AddEnding(const std::string& group_id, Ending ending);
  void Announce(const std::string& group_id, const Ending& ending);
  bool Concerns(const Departure& departure, const Group& group) const;
  std::optional<Error> FindFailureLocked(const Group& group, double grace_seconds) const;

  template <typename... Fields>
  void Send(Message message, const Fields&... fields) {
    if (disconnected_) return;
    membership_.link->Send(message, fields...);
    if (!membership_.link->flushed()) doorbell_.Ring();
  }

  const int rank_;
  Membership membership_;
  const Patience patience_;
  Doorbell doorbell_;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Departure> departures_;  // The first for each worker, in order.
  std::map<Seat, Answer> answers_;
  std::map<Seat, std::weak_ptr<const Progress>> enrolled_;
  std::multimap<std::string, std::optional<Reports>> inquiries_;
  std::map<std::string, std::vector<Ending>> endings_;
  std::map<std::string, Retirement> retirements_;  // The first in each group.
  bool has_retired_ = false;
  std::string trace_;
  std::map<std::string, std::shared_ptr<const Progress>> traced_;  // By group id, on rank 0.
  std::string last_words_;
  bool disconnected_ = false;
};

}  // namespace collective::control
