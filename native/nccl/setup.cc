// How an NcclTransport comes to exist.
#include <cstring>
#include <future>

#include "native/core/half.h"
#include "native/nccl/memory.h"
#include "native/nccl/nccl_transport.h"

namespace collective::nccl {
namespace {

constexpr double kSelfCheckSeconds = 60;
constexpr char kAdvice[] =
    "\nNCCL_DEBUG=INFO shows what NCCL tried. If NCCL_P2P_DISABLE=1 helps, peer access between the "
    "GPUs is broken, often by the IOMMU or PCI ACS. Across hosts, check NCCL_SOCKET_IFNAME.";

UniqueId ShareId(const Group& first, const Bootstrap& bootstrap) {
  UniqueId id{};
  RunTogether(bootstrap, first.own(), [&] {
    const int result = first.rank == 0 ? Nccl().ncclGetUniqueId(&id) : kSuccess;
    if (result != kSuccess) {
      Fail(ErrorKind::kSystem, "cannot start NCCL: ", Nccl().ncclGetErrorString(result), ". ",
           Nccl().ncclGetLastError(nullptr));
    }
  });
  return Reader(bootstrap(Writer().Put(id).bytes())[0]).Get<UniqueId>();
}

// The same for all ranks, as NCCL requires.
Config Configure(const std::vector<Group>& ranks, const std::vector<int>& gpus,
                 const Bootstrap& bootstrap) {
  int64_t least_free = INT64_MAX;
  RunTogether(bootstrap, ranks[0].own(), [&] {
    // A thread of its own, so that the caller's current GPU stays as it is.
    std::async(std::launch::async, [&] {
      for (int gpu : gpus) least_free = std::min(least_free, FreeBytes(gpu));
    }).get();
  });
  for (const std::string& bytes : bootstrap(Writer().Put(least_free).bytes()))
    least_free = std::min(least_free, Reader(bytes).Get<int64_t>());
  Config config;
  if (const int limit = LimitChannels(least_free, ranks[0].size())) {
    config.min_channels = 1;
    config.max_channels = limit;
  }
  return config;
}

}  // namespace

std::vector<std::unique_ptr<Transport>> NcclTransport::Connect(
    const std::vector<Group>& ranks, const std::vector<int>& gpus,
    std::vector<std::unique_ptr<Transport>> own_hosts, const Bootstrap& bootstrap,
    const Wait& wait) {
  const std::vector<std::shared_ptr<Transport>> hosts(std::make_move_iterator(own_hosts.begin()),
                                                      std::make_move_iterator(own_hosts.end()));
  const UniqueId id = ShareId(ranks[0], bootstrap);
  const Config config = Configure(ranks, gpus, bootstrap);

  // A thread for each GPU, since set-up returns only when all ranks are in it.
  const auto start = [&](size_t i) -> std::unique_ptr<Transport> {
    try {
      std::unique_ptr<NcclTransport> transport(
          new NcclTransport(gpus[i], ranks[i], hosts[i], id, config, Wait(wait.seconds())));
      transport->CheckSelf(Wait(std::min(wait.seconds(), kSelfCheckSeconds)));
      transport->LoadDivision(Wait(wait.seconds()));
      return transport;
    } catch (const Error& error) {
      const bool is_own = error.kind() == ErrorKind::kSystem && !error.worker();
      hosts[i]->channel().Abort(is_own ? ranks[i].OwnFault(error.kind(), error.what())
                                       : error.Reworded(ranks[i].own_name(), " ", error.what()));
      const Error cause = hosts[i]->channel().Failure().value_or(error);
      throw cause.Reworded("NCCL's set-up or self-check failed: ", cause.what(), kAdvice);
    }
  };
  std::vector<std::future<std::unique_ptr<Transport>>> starting;
  for (size_t i = 0; i < ranks.size(); ++i)
    starting.push_back(std::async(std::launch::async, start, i));

  std::vector<std::unique_ptr<Transport>> transports;
  for (auto& each : starting) {
    while (each.wait_for(kPollInterval) != std::future_status::ready) {
      if (wait.cancelled())
        hosts[0]->channel().Abort(ranks[0].OwnFault(ErrorKind::kAborted, "was cancelled"));
    }
    transports.push_back(each.get());
  }
  return transports;
}

// Broken peer access shows as a hang or as wrong data, and only once data moves.
void NcclTransport::CheckSelf(const Wait& wait) {
  constexpr int kCount = 1024;
  std::vector<int32_t> values(kCount);
  for (int i = 0; i < kCount; ++i) values[i] = i + rank_;
  engine_.Start(wait, true, [&] {
    void* data = scratch_.get();
    engine_.Upload(data, values.data(), 4 * kCount);
    engine_.Launch(
        [&] { engine_.Issue(&NcclLibrary::ncclAllReduce, data, data, kCount, kInt32, kSum); });
    engine_.Download(values.data(), data, 4 * kCount);
    for (int i = 0; i < kCount; ++i) {
      const int64_t expected = int64_t{i} * size_ + int64_t{size_} * (size_ - 1) / 2;
      if (values[i] != expected)
        Fail(ErrorKind::kSystem, "got ", values[i], " from a sum that is ", expected);
    }
  });
  engine_.Finish(wait);
}

// Loading a kernel waits for the GPU to drain, so it must not be left until NCCL's are running.
void NcclTransport::LoadDivision(const Wait& wait) {
  std::string problem;
  try {
    division_ = &Division::On(engine_.gpu());
  } catch (const Error& error) {
    problem = error.what();
  }
  engine_.Start(wait, true, [&] {
    if (division_ && !DividesRightly()) problem = "got a wrong quotient from its GPU";
  });
  engine_.Finish(wait);
  const std::vector<std::string> problems = channel().Gather(problem, wait);
  for (int r = size_ - 1; r >= 0; --r) {
    if (problems[r].empty()) continue;
    division_ = nullptr;
    why_no_division_ = Concat("replica ", r, " ", problems[r]);
  }
}

bool NcclTransport::DividesRightly() {
  const auto check = [&](Type type, auto zero) {
    using Number = decltype(zero);
    using Wide = std::conditional_t<sizeof(Number) == 8, double, float>;
    constexpr int kCount = 300, kDivisor = 3;  // More than a block, and one to be left alone.
    std::vector<Number> values, expected;
    for (int i = 0; i <= kCount; ++i) {
      values.emplace_back(Wide(i - 100));
      expected.emplace_back(Wide(values.back()) / (i < kCount ? kDivisor : 1));
    }
    const size_t bytes = values.size() * sizeof(Number);
    engine_.Upload(scratch_.get(), values.data(), bytes);
    division_->Enqueue(type, scratch_.get(), scratch_.get(), kCount, kDivisor, engine_.stream());
    engine_.Download(values.data(), scratch_.get(), bytes);
    return std::memcmp(values.data(), expected.data(), bytes) == 0;
  };
  return check(kFloat16, Float16(0.f)) && check(kBFloat16, BFloat16(0.f)) && check(kFloat32, 0.f) &&
         check(kFloat64, 0.);
}

std::unique_ptr<Transport> NcclTransport::Subgroup(const Group& group, const Bootstrap& bootstrap,
                                                   const Wait& wait) {
  std::vector<std::unique_ptr<Transport>> hosts;
  hosts.push_back(host_->Subgroup(group, bootstrap, wait));
  return std::move(Connect({group}, {engine_.gpu()}, std::move(hosts), bootstrap, wait)[0]);
}

}  // namespace collective::nccl
