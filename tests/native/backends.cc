#include <list>

#include "native/core/bytes.h"
#include "native/nccl/gpu.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

class HostMemory : public Memory {
 public:
  void* Allocate(size_t bytes) override { return blocks_.emplace_back(bytes, 0x5a).data(); }
  void Write(void* to, const void* from, size_t bytes) override { CopyBytes(to, from, bytes); }
  void Read(void* to, const void* from, size_t bytes) override { CopyBytes(to, from, bytes); }

 private:
  std::list<std::vector<char>> blocks_;
};

// Writes are left in flight on the caller's stream, and reads use another stream with no event. So
// a communicator that does not wait for its inputs, or returns early, is caught.
class GpuMemory : public Memory {
 public:
  explicit GpuMemory(int gpu)
      : gpu_(gpu), stream_(nccl::MakeStream(gpu)), reader_(nccl::MakeStream(gpu)) {}
  ~GpuMemory() override { nccl::Drain(stream_.get()); }

  // Like TensorFlow's allocator, it returns memory that the stream is still using.
  void* Allocate(size_t bytes) override {
    void* data = blocks_.emplace_back(nccl::AllocateOnGpu(gpu_, bytes)).get();
    const nccl::OnGpu scope(gpu_);
    if (bytes) COLLECTIVE_CUDA(cudaMemsetAsync, data, 0x5a, bytes, stream_.get());
    return data;
  }

  void Write(void* to, const void* from, size_t bytes) override {
    const nccl::OnGpu scope(gpu_);
    if (bytes)
      COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, nccl::kHostToDevice, stream_.get());
  }

  void Read(void* to, const void* from, size_t bytes) override {
    const nccl::OnGpu scope(gpu_);
    if (bytes)
      COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, nccl::kDeviceToHost, reader_.get());
    nccl::Drain(reader_.get());
  }

  CallOptions Options(Communicator& comm) override {
    CallOptions options;
    comm.OrderAfter(stream_.get(), options);
    return options;
  }

 private:
  const int gpu_;
  const nccl::Owned stream_, reader_;
  std::vector<nccl::Owned> blocks_;
};

void RequireGpu() {
  const Offer offer = Offer::Make("", 0, "nccl", {"GPU:0"});
  if (!offer.nccl_problem.empty()) Skip("this machine " + offer.nccl_problem);
}

// With too few GPUs, ranks share them; NCCL_MULTI_RANK_GPU_ENABLE=1 must then be set.
int GpuOf(int rank) {
  int count;
  COLLECTIVE_CUDA(cudaGetDeviceCount, &count);
  return rank % count;
}

}  // namespace

std::vector<Backend> AllBackends() {
  const auto cpu = [](int rank) { return Concat("CPU:", rank); };
  const auto host = [](int) { return std::make_unique<HostMemory>(); };
  const auto gpu = [](int rank) { return Concat("GPU:", GpuOf(rank)); };
  const auto device = [](int rank) { return std::make_unique<GpuMemory>(GpuOf(rank)); };
  const auto same_host = [](JobConfig&) {};
  const auto own_host = [](JobConfig& config) { config.host = Concat("host", config.rank); };
  // Their ranks are not adjacent, and with an odd number the hosts differ in size.
  const auto two_hosts = [](JobConfig& config) { config.host = Concat("host", config.rank % 2); };
  return {{"shm_threads", "shm", true, cpu, host},
          {"shm_workers", "shm", false, cpu, host},
          {"ucx_threads", "ucx", true, cpu, host},
          {"ucx_workers", "ucx", false, cpu, host},
          {"ucx_hosts", "ucx", false, cpu, host, two_hosts},
          {"nccl_threads", "nccl", true, gpu, device, same_host, RequireGpu},
          {"nccl_workers", "nccl", false, gpu, device, same_host, RequireGpu},
          {"nccl_hosts", "nccl", false, gpu, device, own_host, RequireGpu}};
}

Backend FindBackend(const std::string& name) {
  const auto all = AllBackends();
  return *std::find_if(all.begin(), all.end(),
                       [&](const Backend& each) { return each.name == name; });
}

}  // namespace collective::testing
