#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "native/core/transport.h"

namespace collective {

// One replica's end of a group, and the one interface to every transport.
//
// Each call blocks until its outputs are ready, and throws Error. Before any output is written,
// the ranks compare the call: bad or differing arguments fail on all of them, and leave the
// communicator usable. A call on GPUs can also be deferred, so that several are queued and then
// awaited together. One thread at a time may make calls; any thread may abort.
class Communicator {
 public:
  Communicator(Group group, std::unique_ptr<Transport> transport, double timeout_seconds);
  ~Communicator();

  int rank() const { return group_.rank; }
  int size() const { return group_.size(); }
  const Group& group() const { return group_; }
  // The number of calls made so far. Any thread may read it.
  uint64_t instance_key() const { return instance_key_.load(std::memory_order_relaxed); }
  const char* transport() const { return transport_->name(); }
  double timeout_seconds() const { return timeout_seconds_; }

  // The CUDA ordinal of the GPU that tensors must be on, or nothing if they must be on the host.
  std::optional<int> gpu() const { return transport_->gpu(); }

  // Makes the call that is given `options` wait for the work that `stream` holds now, and no later
  // work. The call's outputs are ready on every stream when it returns. Any thread may call it.
  void OrderAfter(void* stream, CallOptions& options) const;

  // Whether to try the next call with CallOptions::hurried.
  bool CanHurry() const { return transport_->CanHurry(); }

  // Waits for the deferred calls. Even if it throws, they no longer use their tensors. A call that
  // is not deferred also waits for them, if it succeeds.
  void Finish(const CallOptions& options = {});
  // Whether there is anything to Finish.
  bool IsAtWork() const { return transport_->IsAtWork(); }

  // Reduces a pack of tensors as one message. Every rank gets the same bits.
  void AllReduce(DType dtype, std::vector<Operand> pack, ReduceOp op,
                 const CallOptions& options = {});

  // Concatenates in rank order, and returns each rank's length along `axis`.
  Sizes AllGather(DType dtype, Operand tensor, int axis, const Allocator& allocate,
                  const CallOptions& options = {});

  // Sends the next `splits[r]` rows to rank r, and returns the rows received from each rank.
  // Here and in ReduceScatter, empty `splits` share the rows out evenly.
  Sizes AllToAll(DType dtype, Operand tensor, Sizes splits, const Allocator& allocate,
                 const CallOptions& options = {});

  // Reduces, and leaves rank r with the next `splits[r]` rows.
  void ReduceScatter(DType dtype, Operand tensor, Sizes splits, ReduceOp op,
                     const Allocator& allocate, const CallOptions& options = {});

  // In these two, `splits` has each rank's rows of the first tensor, then of the second, and so on.
  // An operand has the whole tensor's shape. The first reduces whole inputs and gives each rank its
  // rows of them. The second takes each rank's rows and gives whole outputs.
  void ReduceScatterPack(DType dtype, std::vector<Operand> pack, Sizes splits, ReduceOp op,
                         const CallOptions& options = {});
  void AllGatherPack(DType dtype, std::vector<Operand> pack, Sizes splits,
                     const CallOptions& options = {});

  void Broadcast(DType dtype, Operand tensor, int root, const CallOptions& options = {});

  void Barrier(const CallOptions& options = {});

  // Returns whether every rank's next call is this one, with `is_present` true on all once they
  // have met. A rank that makes another call does not notice, and that call stays its next.
  // So does one in another roll call, if only this one `is_dispensable`.
  bool RollCall(const std::function<bool()>& is_present, bool is_dispensable,
                const CallOptions& options = {});

  // Returns every rank's bytes. They are in host memory on every transport.
  std::vector<std::string> Exchange(const std::string& bytes, const CallOptions& options = {});

  // Sends `messages[r]` to rank r, and returns what each rank sent to this one. As in Exchange, the
  // bytes are in host memory on every transport.
  std::vector<std::string> Trade(const std::vector<std::string_view>& messages,
                                 const CallOptions& options = {});

  // Groups the ranks by `color`, ordered by `key`. A rank with a negative color gets null.
  std::unique_ptr<Communicator> Split(int color, int key, const CallOptions& options = {});

  // Returns once every rank has called it, with the last to do so. Until then this rank adds zeros
  // to the others' all-reduces, no rows to their all-gathers and no bytes to their exchanges.
  int Join(const CallOptions& options = {});

  // Fails every rank's current and later calls with `reason`. The error blames this worker, unless
  // it is a timeout.
  void Abort(const std::string& reason, ErrorKind kind = ErrorKind::kAborted);

  // Ends the group if this worker's main thread waits for a peer whose main thread has ended.
  // `is_main_thread_waiting` is asked only if there is such a peer.
  void AbortIfForsaken(const std::function<bool()>& is_main_thread_waiting);

  // The error that ended the group, if it has ended. Every later call then fails.
  std::optional<Error> Failure() const { return transport_->channel().Failure(); }

  // Leaves the group. Calls that have returned here still complete on the other ranks.
  void Close();

  // Whether this process made the communicator. A forked child has a copy, but is no member.
  bool InOwnProcess() const;
  // The error for a call in such a child.
  Error ForkedError() const;

 private:
  using Body = std::function<void(const std::vector<Header>&, const Wait&)>;

  void Run(Call& call, const Body& body);
  bool Attempt(Call& call, const Body& body);
  void CompareSites(const Call& call, const std::string& title, const Wait& wait);
  double TimeoutOf(const CallOptions& options) const;
  static std::string Brief(const Call& call);
  void FillWithZeros(const std::string& brief, CallOptions options);
  [[noreturn]] void Diagnose(const Call& call, const std::vector<Header>& headers,
                             const std::string& title, const Wait& wait);

  const Group group_;
  std::unique_ptr<Transport> transport_;
  const double timeout_seconds_;
  const int process_id_;
  std::atomic<uint64_t> instance_key_{0};
  int splits_made_ = 0;
  std::atomic<bool> busy_{false};
};

}  // namespace collective
