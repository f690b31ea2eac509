#include "native/core/timeline.h"

#include <atomic>
#include <cmath>
#include <iomanip>
#include <mutex>
#include <set>

#include "native/core/digest.h"
#include "native/core/process.h"

namespace collective::timeline {
namespace {

constexpr std::string_view kEnd = "\n]\n";

struct State {
  std::mutex mutex;
  Descriptor file;
  off_t length = 0;             // Without the closing bracket.
  std::set<std::string> named;  // The tracks that have been given their names.
};

State& GetState() {
  static auto* state = new State;
  return *state;
}

std::atomic<bool> recording{false};

bool Append(State& state, const std::string& text) {
  const std::string bytes = text + std::string(kEnd);
  const auto written = pwrite(state.file.get(), bytes.data(), bytes.size(), state.length);
  state.length += text.size();
  return written == static_cast<ssize_t>(bytes.size());
}

}  // namespace

void Open(const std::string& path) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  state.file = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  state.length = 0;
  if (!state.file ||
      !Append(state,
              R"([{"ph":"M","pid":0,"name":"process_sort_index","args":{"sort_index":0}})")) {
    const std::string why = ErrnoText();
    state.file = Descriptor();
    Fail(ErrorKind::kInvalid, "cannot write the timeline to ", path, ": ", why);
  }
}

void Close() {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  state.file = Descriptor();
}

void Write(const std::string& events) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  if (!state.file || Append(state, events)) return;
  Warn("the timeline ends here, because its file cannot be written: " + ErrnoText());
  state.file = Descriptor();
}

void SetRecording(bool on) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  state.named.clear();
  recording = on;
}

bool IsRecording() { return recording.load(std::memory_order_relaxed); }

// In microseconds, by the one clock that hosts share.
double Span::Now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

void Span::EndWait() {
  if (recording_) handshake_end_ = Now();
}

void Span::Record(const Group& group, const Call& call, uint64_t instance_key, bool failed) const {
  if (!recording_) return;
  const double end = Now(), waited = handshake_end_ ? handshake_end_ : end;
  const int worker = group.own_worker();
  const std::string track = Concat(R"(,"pid":)", worker, R"(,"tid":)",
                                   1 + Digest().Add(group.id).Add(group.rank).value() % 1000000);
  std::ostringstream json;
  json << std::fixed << std::setprecision(0);
  {
    State& state = GetState();
    const std::lock_guard lock(state.mutex);
    if (state.named.insert(track).second) {
      json << ",\n"
           << R"({"ph":"M","name":"process_name")" << track << R"(,"args":{"name":"rank )" << worker
           << "\"}},\n"
           << R"({"ph":"M","name":"thread_name")" << track << R"(,"args":{"name":)"
           << QuoteForJson(group.own_name() + ", group " + group.key) << "}}";
    }
  }
  // Whole microseconds, so that rounding cannot make a part stick out of its call.
  const auto slice = [&](const std::string& name, double from, double to) {
    json << ",\n"
         << R"({"ph":"X","name":)" << QuoteForJson(name) << track << R"(,"ts":)" << std::floor(from)
         << R"(,"dur":)" << std::floor(to) - std::floor(from);
  };
  const CallOptions& options = call.options;
  const std::string operation = NameOf(call.operation);
  const std::string about = options.label.empty() ? operation : operation + ": " + options.label;
  slice(options.name.empty() ? about : options.name, start_, end);
  json << R"(,"args":{"operation":")" << operation << R"(","call":)" << instance_key
       << R"(,"bytes":)" << call.CountBytes() << R"(,"wait_us":)" << waited - start_
       << R"(,"transfer_us":)" << end - waited << (failed ? R"(,"failed":true)" : "") << "}}";
  slice("wait", start_, waited);
  json << "}";
  slice("transfer", waited, end);
  json << "}";
  group.supervisor->Trace(group, json.str());
}

}  // namespace collective::timeline
