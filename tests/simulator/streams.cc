#include "tests/simulator/streams.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <set>
#include <thread>
#include <utility>

#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"

namespace simulator {

struct Task {
  Moment after;
  std::function<void()> work;
  bool is_urgent = false;
};

struct Access {
  Use use;
  uint64_t position;
  std::string what;
};

struct Stream {
  int gpu;
  Moment known;  // What its next task comes after.
  uint64_t done = 0;
  uint64_t last_urgent = 0;
  bool is_running = false;  // Its first task is on a thread.
  bool launch_pending = false;
  std::deque<Task> tasks;
  std::deque<Access> unconfirmed;  // Those whose end the host has not seen.
  std::recursive_mutex occupant;
};

namespace {

struct Machine {
  std::mutex mutex;
  std::condition_variable changed;
  std::list<Stream> streams;
  std::set<Stream*> active;  // Those with tasks or unconfirmed accesses.
};

Machine& machine = *new Machine;

// The rest of this namespace needs the machine's lock.

void Merge(Moment& into, const Moment& from) {
  for (const auto& [stream, count] : from) into[stream] = std::max(into[stream], count);
}

bool Advance(Stream* stream, uint64_t position);

// Runs what can be run towards the moment, and returns whether it has passed.
bool Advance(const Moment& moment) {
  bool passed = true;
  for (const auto& [stream, position] : moment) passed &= Advance(stream, position);
  return passed;
}

void AdvanceUrgent() {
  for (Stream* stream : machine.active) Advance(stream, stream->last_urgent);
}

void RunOnThread(Stream* stream) {
  stream->is_running = true;
  std::thread([stream, work = std::move(stream->tasks.front().work)]() mutable {
    std::exchange(work, nullptr)();
    const std::lock_guard lock(machine.mutex);
    stream->tasks.pop_front();
    ++stream->done;
    stream->is_running = false;
    AdvanceUrgent();
    machine.changed.notify_all();
  }).detach();
}

bool Advance(Stream* stream, uint64_t position) {
  while (stream->done < position) {
    Task& task = stream->tasks.front();
    if (stream->is_running || !Advance(task.after)) return false;
    if (task.is_urgent) return RunOnThread(stream), false;
    if (task.work) task.work();
    stream->tasks.pop_front();
    ++stream->done;
  }
  return true;
}

void Confirm(const Moment& moment) {
  for (const auto& [stream, position] : moment) {
    auto& accesses = stream->unconfirmed;
    while (!accesses.empty() && accesses.front().position <= position) accesses.pop_front();
    if (accesses.empty() && stream->tasks.empty()) machine.active.erase(stream);
  }
}

bool Conflict(const Use& a, const Use& b) {
  const auto *x = static_cast<const char*>(a.data), *y = static_cast<const char*>(b.data);
  return (a.writes || b.writes) && x < y + b.bytes && y < x + a.bytes;
}

void CheckOrder(Stream* stream, const std::string& what, const Use& use) {
  for (Stream* other : machine.active) {
    if (other == stream) continue;
    const auto known = stream->known.find(other);
    const uint64_t ordered = known == stream->known.end() ? 0 : known->second;
    for (auto access = other->unconfirmed.rbegin();
         access != other->unconfirmed.rend() && access->position > ordered; ++access) {
      if (Conflict(use, access->use))
        Breach("nothing orders " + what + " after " + access->what + " on another stream");
    }
  }
}

void RequireNoPendingLaunch(const Stream* stream) {
  if (stream->launch_pending) Breach("a stream was used while NCCL's launch on it was in progress");
}

void Add(Stream* stream, const std::string& what, const std::vector<Use>& uses, Task task) {
  RequireNoPendingLaunch(stream);
  machine.active.insert(stream);
  const uint64_t position = ++stream->known[stream];
  for (const Use& use : uses) {
    if (use.bytes == 0) continue;
    CheckOrder(stream, what, use);
    stream->unconfirmed.push_back({use, position, what});
  }
  if (task.is_urgent) stream->last_urgent = position;
  stream->tasks.push_back(std::move(task));
}

}  // namespace

Stream* NewStream(int gpu) {
  const std::lock_guard lock(machine.mutex);
  Stream& stream = machine.streams.emplace_back();
  stream.gpu = gpu;
  return &stream;
}

Stream* StreamOf(void* handle) {
  constexpr uintptr_t kLastSpecialHandle = 2;
  if (reinterpret_cast<uintptr_t>(handle) > kLastSpecialHandle) return static_cast<Stream*>(handle);
  static std::mutex mutex;
  static auto& defaults = *new std::map<int, Stream*>;
  const std::lock_guard lock(mutex);
  const int gpu = std::max(CurrentGpu(), 0);
  return defaults[gpu] ? defaults[gpu] : defaults[gpu] = NewStream(gpu);
}

int GpuOf(const Stream* stream) { return stream->gpu; }

void Enqueue(Stream* stream, const std::string& what, const std::vector<Use>& uses,
             std::function<void()> work) {
  const std::scoped_lock occupying(stream->occupant);
  const std::lock_guard lock(machine.mutex);
  Add(stream, what, uses, {{}, std::move(work)});
}

void EnqueueUrgent(Stream* stream, const std::string& what, const std::vector<Use>& uses,
                   std::function<void()> work) {
  const std::lock_guard lock(machine.mutex);
  Add(stream, what, uses, {{}, std::move(work), true});
  AdvanceUrgent();
}

Moment Record(Stream* stream) {
  const std::lock_guard lock(machine.mutex);
  RequireNoPendingLaunch(stream);
  return stream->known;
}

Moment RecordAll(int gpu) {
  const std::lock_guard lock(machine.mutex);
  Moment all;
  for (const Stream* stream : machine.active) {
    if (stream->gpu == gpu) Merge(all, stream->known);
  }
  return all;
}

void WaitFor(Stream* stream, const Moment& moment) {
  const std::lock_guard lock(machine.mutex);
  Add(stream, "a wait", {}, {moment, nullptr});
  Merge(stream->known, moment);
}

bool Query(const Moment& moment) {
  const std::lock_guard lock(machine.mutex);
  const bool passed = Advance(moment);
  if (passed) Confirm(moment);
  return passed;
}

void Synchronize(const Moment& moment) {
  std::unique_lock lock(machine.mutex);
  machine.changed.wait(lock, [&] { return Advance(moment); });
  Confirm(moment);
}

std::unique_lock<std::recursive_mutex> Occupy(Stream* stream) {
  std::unique_lock occupying(stream->occupant);
  std::unique_lock lock(machine.mutex);
  machine.changed.wait(lock, [&] { return Advance(stream, stream->known[stream]); });
  return occupying;
}

bool MayBeInUse(const void* data, size_t bytes) {
  const std::lock_guard lock(machine.mutex);
  for (const Stream* stream : machine.active) {
    for (const Access& access : stream->unconfirmed) {
      if (Conflict({data, bytes, true}, access.use)) return true;
    }
  }
  return false;
}

void SetLaunchPending(Stream* stream, bool pending) {
  const std::lock_guard lock(machine.mutex);
  stream->launch_pending = pending;
}

}  // namespace simulator
