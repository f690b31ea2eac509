#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

// Streams that put their work off for as long as CUDA would be allowed to: a task runs only when
// the host asks after it, or when a task that must run comes after it. So code that leaves a wait
// out reads memory that has not been written yet.
//
// Each stream also knows which work on the others is certain to precede its own. That finds an
// unordered use of a buffer when it is queued, also where the numbers happen to come out right.
namespace simulator {

struct Stream;

// A point in time: for each stream, how many of its tasks come before it.
using Moment = std::map<Stream*, uint64_t>;

struct Use {
  const void* data;
  size_t bytes;
  bool writes;
};

Stream* NewStream(int gpu);
// CUDA's special handles give the current GPU's default stream.
Stream* StreamOf(void* handle);
int GpuOf(const Stream* stream);

// `work` must be quick, and must not call back into this file.
void Enqueue(Stream* stream, const std::string& what, const std::vector<Use>& uses,
             std::function<void()> work);
// For work that others wait for, or that may block. It runs as soon as it can, on a new thread.
void EnqueueUrgent(Stream* stream, const std::string& what, const std::vector<Use>& uses,
                   std::function<void()> work);

Moment Record(Stream* stream);
Moment RecordAll(int gpu);
void WaitFor(Stream* stream, const Moment& moment);

// These two tell the host that the moment has passed, which orders all later work after it.
bool Query(const Moment& moment);
void Synchronize(const Moment& moment);

// Runs all that the stream holds, without telling the host. No other thread can add work until the
// result is destroyed, so the caller may compute as if it were the stream's next task.
std::unique_lock<std::recursive_mutex> Occupy(Stream* stream);

// Whether some task uses that memory, and the host has not seen it end.
bool MayBeInUse(const void* data, size_t bytes);

// While NCCL has yet to launch what it was given, nothing else may touch the stream.
void SetLaunchPending(Stream* stream, bool pending);

}  // namespace simulator
