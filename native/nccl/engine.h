#pragma once

#include <functional>
#include <memory>

#include "native/core/transport.h"
#include "native/nccl/gpu_sharing.h"
#include "native/nccl/handle.h"
#include "native/nccl/watchdog.h"

namespace collective::nccl {

// One rank's NCCL communicator and stream, and the rules for using them.
//
// Whatever throws has ended the group, and has waited until the stream no longer uses any buffer.
class Engine {
 public:
  Engine(int gpu, Group group, std::shared_ptr<Channel> channel, const UniqueId& id,
         const Config& config, const Wait& wait);
  ~Engine();

  int gpu() const { return gpu_; }
  Stream stream() const { return stream_.get(); }

  // Whether this GPU also serves another group.
  bool SharesGpu() const { return user_.HasOthers(); }

  // Runs `enqueue`, which puts work on the stream, and does not wait for that work.
  // `line_up` first waits until every rank is about to launch, and no other group is on its GPU.
  void Start(const Wait& wait, bool line_up, const std::function<void()>& enqueue);

  // Returns once all that was started has ended.
  void Finish(const Wait& wait);
  bool IsAtWork() const { return user_.at_work; }

  // The methods below put work on the stream. Call them only from Start's `enqueue`.
  void WaitFor(const Owned& event) const;
  // Makes the NCCL calls of `issue` as one group, and returns once they are on the stream.
  void Launch(const std::function<void()>& issue);
  // One of those calls, given all its arguments but the communicator and the stream.
  template <typename Function, typename... Arguments>
  void Issue(Function NcclLibrary::* function, Arguments... arguments) {
    handle_->Check((Nccl().*function)(arguments..., comm_in_group_, stream()));
  }
  void Copy(void* to, const void* from, size_t bytes) const;
  void CopyRows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                size_t rows) const;
  void Download(void* to, const void* from, size_t bytes);
  void Upload(void* to, const void* from, size_t bytes);

 private:
  Owned TakeTurn(const Wait& wait);
  void Await(const std::function<bool()>& done) const;
  void AwaitStream() const;
  void Guarded(const Wait& wait, const std::function<void()>& body);
  void SetAtWork(bool at_work);
  void Shutdown(const Error& cause);

  const int gpu_;
  const Group group_;
  const std::shared_ptr<Channel> channel_;
  const Owned stream_;
  GpuUser user_;
  const std::shared_ptr<Handle> handle_ = std::make_shared<Handle>();
  Watchdog watchdog_;
  Comm comm_in_group_ = nullptr;
  const Wait* wait_ = nullptr;  // Of the call in progress.
};

}  // namespace collective::nccl
