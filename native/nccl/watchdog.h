#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "native/core/transport.h"

namespace collective::nccl {

// A thread that aborts one rank's NCCL communicator when its group fails or a deadline passes.
//
// Once on watch it never calls CUDA. Any CUDA call can block behind a thread that waits for the GPU
// to drain, and while NCCL's kernel waits for a lost peer, only an abort lets the GPU drain.
class Watchdog {
 public:
  // Starts the thread, which calls `abort_nccl` once. If that hangs, it outlives this object.
  Watchdog(int gpu, std::string own_name, std::shared_ptr<Channel> channel,
           std::function<void()> abort_nccl);
  ~Watchdog();

  // Sets a deadline this long from now, in place of the last one. nullopt lifts it.
  void Enforce(std::optional<double> seconds);

  // Tells the watchdog whether kernels may be on NCCL's stream.
  void SetAtWork(bool at_work);

  // Why NCCL is being aborted, if it is.
  std::optional<Error> verdict() const;

  // Aborts NCCL now, and waits a bounded time for that. An earlier verdict stands.
  void Abort(const Error& cause);

 private:
  struct State;
  const std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace collective::nccl
