// One rank of gpu_bandwidth.py: times Communicator::AllReduce on the GPU of that number.
//
//   gpu_all_reduce                                    Prints how many GPUs there are.
//   gpu_all_reduce RANK RANKS ADDRESS CALLS BYTES...  Prints a line of JSON for each size.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iomanip>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "native/job.h"
#include "native/nccl/gpu.h"

namespace collective {
namespace {

constexpr double kTimeoutSeconds = 120;

// Floats on a GPU, and a stream that stands for the caller's.
class GpuFloats {
 public:
  GpuFloats(int gpu, size_t bytes)
      : host_(bytes / sizeof(float)),
        data_(nccl::AllocateOnGpu(gpu, bytes)),
        stream_(nccl::MakeStream(gpu)) {}

  void Fill(float value) {
    std::fill(host_.begin(), host_.end(), value);
    Copy(data_.get(), host_.data(), nccl::kHostToDevice);
  }

  const std::vector<float>& Read() {
    Copy(host_.data(), data_.get(), nccl::kDeviceToHost);
    return host_;
  }

  // In place, as PyTorch's is. The sum is complete on return.
  void Sum(Communicator& comm) {
    CallOptions options;
    comm.OrderAfter(stream_.get(), options);
    const Operand operand{data_.get(), data_.get(), {static_cast<int64_t>(host_.size())}};
    comm.AllReduce(DType::kFloat32, {operand}, ReduceOp::kSum, options);
  }

 private:
  void Copy(void* to, const void* from, nccl::Direction direction) {
    const size_t bytes = host_.size() * sizeof(float);
    COLLECTIVE_CUDA(cudaMemcpyAsync, to, from, bytes, direction, stream_.get());
    nccl::Drain(stream_.get());
  }

  std::vector<float> host_;
  const nccl::Owned data_, stream_;
};

void Measure(Communicator& comm, size_t bytes, int calls) {
  GpuFloats floats(*comm.gpu(), bytes);
  floats.Fill(comm.rank() + 1);
  floats.Sum(comm);
  const std::vector<float>& sums = floats.Read();
  const auto [least, most] = std::minmax_element(sums.begin(), sums.end());
  const bool has_nan =
      std::any_of(sums.begin(), sums.end(), [](float sum) { return std::isnan(sum); });
  if (has_nan) throw std::runtime_error("a sum is not a number");
  std::ostringstream line;  // Written whole, since NCCL may log to the same output.
  line << R"(RESULT {"bytes": )" << bytes << R"(, "least": )" << std::setprecision(9) << *least
       << R"(, "most": )" << *most << R"(, "seconds": [)";

  floats.Fill(0);  // Anything else would overflow.
  for (int call = 0; call < calls; ++call) {
    const auto start = std::chrono::steady_clock::now();
    floats.Sum(comm);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    line << (call ? ", " : "") << taken.count();
  }
  std::printf("%s]}\n", line.str().c_str());
  std::fflush(stdout);
}

void Run(const std::vector<std::string>& arguments) {
  if (arguments.empty()) {
    int count;
    COLLECTIVE_CUDA(cudaGetDeviceCount, &count);
    std::printf("%d\n", count);
    return;
  }
  if (arguments.size() < 5) throw std::runtime_error("give RANK RANKS ADDRESS CALLS BYTES...");
  const int rank = std::stoi(arguments[0]);
  const nccl::OnGpu scope(rank);
  Job job({rank, std::stoi(arguments[1]), arguments[2], "gpu_all_reduce", kTimeoutSeconds});
  const auto comms = job.Connect({{"GPU:" + std::to_string(rank)}, "nccl", kTimeoutSeconds});
  for (size_t i = 4; i < arguments.size(); ++i) {
    Measure(*comms[0], std::stoull(arguments[i]), std::stoi(arguments[3]));
  }
}

}  // namespace
}  // namespace collective

int main(int count, char** words) {
  try {
    collective::Run({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu_all_reduce: %s\n", error.what());
    return 1;
  }
}
