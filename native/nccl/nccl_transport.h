#pragma once

#include <memory>
#include <vector>

#include "native/core/pack.h"
#include "native/core/transport.h"
#include "native/nccl/division.h"
#include "native/nccl/engine.h"

namespace collective::nccl {

// Collectives on GPU memory. The ranks agree on each call before NCCL sees it, over the channel of
// a host transport. Calls return once their work is on NCCL's stream.
class NcclTransport final : public Transport {
 public:
  // Makes this process's transports. Every participant in `bootstrap` calls it, with the ranks that
  // it holds, and the GPU and the host transport of each.
  static std::vector<std::unique_ptr<Transport>> Connect(
      const std::vector<Group>& ranks, const std::vector<int>& gpus,
      std::vector<std::unique_ptr<Transport>> hosts, const Bootstrap& bootstrap, const Wait& wait);

  const char* name() const override { return "nccl"; }
  Channel& channel() override { return host_->channel(); }
  Transport& on_host() override { return *host_; }
  std::optional<int> gpu() const override { return engine_.gpu(); }
  std::shared_ptr<void> MarkStream(void* stream) const override;
  std::shared_ptr<void> Zeros(size_t bytes) const override;
  bool SharesDevice() const override { return engine_.SharesGpu(); }
  bool IsAtWork() const override { return engine_.IsAtWork(); }
  void Finish(const Wait& wait) override { engine_.Finish(wait); }

  void AllReduce(const Call& call, const Wait& wait) override;
  void ReduceScatter(const Call& call, const Wait& wait) override;
  void Broadcast(const Call& call, const Wait& wait) override;
  void AllGather(const Call& call, const Sizes& extents, const Wait& wait) override;
  void AllGatherPack(const Call& call, const Wait& wait) override;
  void AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) override;
  std::unique_ptr<Transport> Subgroup(const Group& group, const Bootstrap& bootstrap,
                                      const Wait& wait) override;

 private:
  // The scratch has room for the small tensors of a pack of the default size.
  static constexpr size_t kScratchBytes = 24 << 20;

  // A reduction in NCCL's terms. A mean is a sum, with a division before or after it.
  struct Direct {
    Type type;
    Reduction op;
    size_t element_bytes;
    bool divides_first = false, divides_last = false;
  };

  NcclTransport(int gpu, const Group& group, std::shared_ptr<Transport> host, const UniqueId& id,
                const Config& config, const Wait& wait);

  void CheckSelf(const Wait& wait);
  void LoadDivision(const Wait& wait);
  bool DividesRightly();
  void Start(const Call& call, const Wait& wait, const std::function<void()>& enqueue);
  void GatherSpans(const void* own, void* output, const std::vector<Span>& spans);
  // These two make NCCL calls for one tensor, within a launch.
  void IssueGather(const void* own, void* output, const std::vector<Span>& spans);
  void IssueReduceScatter(const Direct& direct, const Operand& tensor,
                          const std::vector<Span>& parts);

  // Puts a call's reduction in NCCL's terms, unless NCCL lacks it.
  std::optional<Direct> FindDirect(const Call& call) const;
  // These reduce with NCCL, and take each tensor as one dimension of bytes.
  void AllReduceTogether(const Direct& direct, std::vector<Operand> tensors);
  void AllReduceFused(const Direct& direct, const std::vector<Operand>& small,
                      std::vector<Operand> large);
  void Divide(const Direct& direct, void* to, const void* from, size_t bytes);
  // These reduce through the scratch. A rank that has no use for the result passes no output.
  void ReduceIndirectly(const Call& call, const void* input, void* output, size_t bytes);
  void ReduceWidened(const Call& call, const void* input, void* output, size_t count);
  void ReduceOnHost(const Call& call, const void* input, void* output, size_t bytes);

  const int rank_;
  const int size_;
  const std::shared_ptr<Transport> host_;
  const Owned scratch_;  // Allocated once, because freeing GPU memory stalls the whole device.
  Engine engine_;
  const Division* division_ = nullptr;  // Set only if it works on every rank.
  std::string why_no_division_;
};

}  // namespace collective::nccl
