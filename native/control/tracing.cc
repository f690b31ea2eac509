// How a Session carries the timeline to rank 0.
#include "native/control/session.h"
#include "native/core/timeline.h"

namespace collective::control {
namespace {

constexpr size_t kBatchBytes = 256 << 10;
constexpr double kCollectSeconds = 2;

}  // namespace

void Session::StartTimeline(const std::optional<std::string>& path) {
  if (path) timeline::Open(*path);
  timeline::SetRecording(true);
  for (const auto& session : All()) {
    if (path) session->SwitchTimeline(true);
  }
}

void Session::StopTimeline() {
  timeline::SetRecording(false);
  for (const auto& session : All()) {
    session->CollectTimeline();
    session->SwitchTimeline(false);
  }
  timeline::Close();
}

// An inquiry follows, so that all have heard by the time this returns.
void Session::SwitchTimeline(bool on) {
  if (rank_ != 0) return;
  std::unique_lock lock(mutex_);
  Send(Message::kTimeline, on);
  Inquire(lock, "");
}

// A worker sends what it has recorded before it answers an inquiry. Some may still be in a call
// that rank 0 has finished.
void Session::CollectTimeline() {
  std::unique_lock lock(mutex_);
  SendTrace();
  if (rank_ != 0) return;
  const Wait limit(kCollectSeconds);
  for (const auto& [group_id, own] : std::exchange(traced_, {})) {
    const uint64_t finished = own->finished();
    const auto behind = [&](const Position& each) { return each.finished < finished; };
    for (bool waiting = true; waiting && !limit.expired();) {
      const auto positions = Inquire(lock, group_id).positions;
      waiting = std::any_of(positions.begin(), positions.end(), behind);
    }
  }
  Inquire(lock, "");
}

void Session::Trace(const Group& group, const std::string& events) {
  const std::lock_guard lock(mutex_);
  trace_ += events;
  if (rank_ == 0) traced_[group.id] = group.progress;
  if (trace_.size() > kBatchBytes) SendTrace();
}

void Session::SendTrace() {
  if (!trace_.empty()) Send(Message::kTrace, std::exchange(trace_, {}));
}

}  // namespace collective::control
