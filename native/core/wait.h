#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "native/core/debugging.h"
#include "native/core/error.h"

namespace collective {

using Clock = std::chrono::steady_clock;

// How long any sleeper goes without looking at its deadline, its caller and its peers.
inline constexpr std::chrono::milliseconds kPollInterval{20};

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Counts the time for which its owner was running and looking. A process that was suspended must
// not take that for its peers' silence.
class Attention {
 public:
  // The seconds since the last call, less any long gap.
  double Lap() {
    const Clock::time_point now = Clock::now();
    const double seconds = std::chrono::duration<double>(now - std::exchange(last_, now)).count();
    return std::min(seconds, kLongestLap);
  }

  static constexpr double kLongestLap = 0.5;

 private:
  Clock::time_point last_ = Clock::now();
};

// The ranks that a call is waiting for.
struct Latecomers {
  std::string text = "its peers";
  std::optional<int> worker = std::nullopt;  // That of the first, if it is known.
};

// Is told how long a call has been waiting, and explains the wait if it times out.
class StallObserver {
 public:
  // The caller has been asleep on its peers for `seconds`, or with 0, is so no longer.
  virtual void OnStall(double seconds) = 0;
  // Says who is late, and where every rank is. `guess` is whom the transport is waiting for.
  virtual Latecomers DescribeWait(const Latecomers& guess) = 0;

 protected:
  ~StallObserver() = default;
};

// The limits of a blocking call: a deadline, and a way for the caller to give up.
class Wait {
 public:
  explicit Wait(double seconds, std::function<bool()> cancelled = nullptr,
                StallObserver* observer = nullptr, bool hurried = false)
      : seconds_(seconds),
        cancelled_(std::move(cancelled)),
        observer_(observer),
        hurried_(hurried) {}

  bool hurried() const { return hurried_; }
  double seconds() const { return seconds_; }
  bool expired() const {
    const bool is_for_a_caller = cancelled_ || observer_;  // Not one of the short, inner waits.
    return SecondsSince(start_) >= seconds_ && !(is_for_a_caller && WasDebuggedWithin(seconds_));
  }
  bool cancelled() const { return cancelled_ && cancelled_(); }

  // The error for a wait that has expired. It may ask the other workers, so hold no lock.
  Error Timeout(const std::string& own_name, const Latecomers& guess) const {
    const Latecomers late = observer_ ? observer_->DescribeWait(guess) : guess;
    return Blame(late.worker, ErrorKind::kTimeout, own_name, " waited ", seconds_, " s for ",
                 late.text);
  }

 private:
  friend class Stall;

  Clock::time_point start_ = Clock::now();
  double seconds_;
  std::function<bool()> cancelled_;
  StallObserver* observer_;
  bool hurried_;
};

// One stretch of a wait in which nothing arrives.
class Stall {
 public:
  explicit Stall(const Wait& wait) : observer_(wait.observer_) {}
  ~Stall() {
    if (observer_) observer_->OnStall(0);
  }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;

  // Call it after each sleep, holding no lock. Returns the seconds so far.
  double Tick() {
    seconds_ += attention_.Lap();
    if (observer_) observer_->OnStall(seconds_);
    return seconds_;
  }

 private:
  StallObserver* const observer_;
  Attention attention_;
  double seconds_ = 0;
};

}  // namespace collective
