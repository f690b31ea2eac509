#include "tests/simulator/fabric.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "native/core/half.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"

namespace simulator {
namespace {

constexpr int kMostRanks = 64;
constexpr char kDifferentCalls[] =
    "the ranks made different NCCL calls, or grouped them differently";

std::atomic<int> kernels{0};

// As in NCCL, each step is rounded to T.
template <typename T, typename Wide>
void Fold(const std::vector<const char*>& inputs, char* output, size_t count, ncclRedOp_t op) {
  for (size_t i = 0; i < count; ++i) {
    const auto at = [&](const char* input) {
      T value;
      std::memcpy(&value, input + i * sizeof(T), sizeof(T));
      return Wide(value);
    };
    Wide total = at(inputs[0]);
    for (size_t r = 1; r < inputs.size(); ++r) {
      const Wide next = at(inputs[r]);
      if (op == ncclMin || op == ncclMax) {
        total = op == ncclMin ? std::min(total, next) : std::max(total, next);
      } else {
        total = Wide(T(op == ncclProd ? total * next : total + next));
      }
    }
    const T result(total);
    std::memcpy(output + i * sizeof(T), &result, sizeof(T));
  }
}

struct TypeInfo {
  size_t bytes;
  void (*fold)(const std::vector<const char*>&, char*, size_t, ncclRedOp_t);
};

template <typename T, typename Wide = T>
constexpr TypeInfo kInfo{sizeof(T), Fold<T, Wide>};

const TypeInfo& Info(ncclDataType_t type) {
  static const auto& types =
      *new std::map<ncclDataType_t, TypeInfo>{{ncclInt8, kInfo<int8_t, int>},
                                              {ncclUint8, kInfo<uint8_t, int>},
                                              {ncclInt32, kInfo<int32_t, int64_t>},
                                              {ncclUint32, kInfo<uint32_t>},
                                              {ncclInt64, kInfo<int64_t, __int128>},
                                              {ncclUint64, kInfo<uint64_t>},
                                              {ncclFloat16, kInfo<collective::Float16, float>},
                                              {ncclBfloat16, kInfo<collective::BFloat16, float>},
                                              {ncclFloat32, kInfo<float>},
                                              {ncclFloat64, kInfo<double>}};
  if (!types.count(type)) Die("NCCL has no such type");
  return types.at(type);
}

// What the ranks must agree on. It travels in front of the data.
std::string Describe(const Operation& operation, size_t group_size) {
  const bool collective = operation.is_collective();
  const int64_t summary[] = {static_cast<int64_t>(collective ? operation.kind : Kind::kSend),
                             static_cast<int64_t>(operation.count),
                             operation.type,
                             operation.op,
                             collective ? operation.peer : 0,
                             static_cast<int64_t>(collective ? group_size : 0)};
  return {reinterpret_cast<const char*>(summary), sizeof summary};
}

}  // namespace

struct Fabric::Pipe {
  static constexpr size_t kBytes = 1 << 18;
  std::atomic<uint64_t> written, read;
  char data[kBytes];

  // Both return how many bytes they moved.
  size_t Put(const char* from, size_t bytes) {
    const size_t at = written % kBytes;
    bytes = std::min({bytes, kBytes - (written - read), kBytes - at});
    std::memcpy(data + at, from, bytes);
    return written += bytes, bytes;
  }
  size_t Take(char* to, size_t bytes) {
    const size_t at = read % kBytes;
    bytes = std::min({bytes, written - read, kBytes - at});
    std::memcpy(to, data + at, bytes);
    return read += bytes, bytes;
  }
};

// The pipes follow.
struct alignas(64) Fabric::Shared {
  std::atomic<int> arrived;
  std::atomic<int> gpus[kMostRanks];  // One more than the machine's number for each rank's.
  std::atomic<bool> has_left[kMostRanks];
  std::atomic<bool> kernel_was_aborted;
};

size_t Operation::bytes() const { return count * Info(type).bytes; }

std::vector<Use> Operation::Uses(int rank, int size) const {
  const bool reads = kind != Kind::kReceive && (kind != Kind::kBroadcast || rank == peer);
  const bool writes = kind != Kind::kSend && (kind != Kind::kReduce || rank == peer);
  return {{input, reads * bytes() * (kind == Kind::kReduceScatter ? size : 1), false},
          {output, writes * bytes() * (kind == Kind::kAllGather ? size : 1), true}};
}

ncclUniqueId Fabric::MakeId() {
  // The few that were made last stay open, which outlasts any set-up.
  static std::atomic<int> made{0}, files[8];
  const int file = memfd_create("simulated NCCL", MFD_CLOEXEC);
  if (const int old = files[made++ % 8].exchange(file)) close(old);
  ncclUniqueId id{};
  std::snprintf(id.internal, sizeof id.internal, "/proc/%d/fd/%d", getpid(), file);
  return id;
}

Fabric::Fabric(const ncclUniqueId& id, int rank, int size, int gpu)
    : rank(rank), size(size), mapped_bytes_(sizeof(Shared) + size * size * sizeof(Pipe)) {
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  if (size > kMostRanks || file < 0 || ftruncate(file, mapped_bytes_))
    Die("NCCL's ranks cannot share memory");
  shared_ = static_cast<Shared*>(
      mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  const int own = VisibleGpus()[gpu] + 1;
  if (shared_->gpus[rank].exchange(own)) Breach("two of NCCL's ranks have one number");
  const bool may_share = std::getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  if (std::count(shared_->gpus, shared_->gpus + size, own) > 1 && !may_share)
    Breach("two of NCCL's ranks are on one GPU");
  ++shared_->arrived;
}

Fabric::~Fabric() { munmap(shared_, mapped_bytes_); }

bool Fabric::HaveAllArrived() const { return shared_->arrived == size; }

void Fabric::Abort() {
  aborted_ = true;
  shared_->has_left[rank] = true;
}

Fabric::Pipe& Fabric::pipe(int from, int to) const {
  return reinterpret_cast<Pipe*>(shared_ + 1)[from * size + to];
}

// Whether an operation, as this rank made it, moves data from `from` to `to`.
bool Fabric::Flows(const Operation& operation, int from, int to) const {
  switch (operation.kind) {
    case Kind::kSend:
      return from == rank && to == operation.peer;
    case Kind::kReceive:
      return to == rank && from == operation.peer;
    case Kind::kReduce:
      return to == operation.peer;
    case Kind::kBroadcast:
      return from == operation.peer;
    default:
      return true;
  }
}

void Fabric::Launch(Stream* stream, const std::vector<Operation>& group) {
  std::vector<Use> uses;
  for (const Operation& operation : group) {
    for (const Use& use : operation.Uses(rank, size)) {
      if (use.bytes && OwnerOf(use.data, use.bytes) != GpuOf(stream))
        Breach("NCCL was given memory that is not on its GPU, or overruns it");
      uses.push_back(use);
    }
  }
  // Two communicators that run on one GPU in no set order can deadlock. So all write one byte.
  static char gpus[kMostRanks];
  if (!std::getenv("NCCL_MULTI_RANK_GPU_ENABLE")) uses.push_back({&gpus[GpuOf(stream)], 1, true});

  const auto writes = std::make_shared<std::vector<Write>>();
  ++kernels;
  EnqueueUrgent(stream, "NCCL", {}, [self = shared_from_this(), group, writes] {
    *writes = self->RunKernel(group);
    --kernels;
  });
  Enqueue(stream, "NCCL", uses, [writes] {
    for (const Write& write : *writes) write.bytes.copy(Contents(write.to), write.bytes.size());
  });
}

std::vector<Fabric::Write> Fabric::RunKernel(const std::vector<Operation>& group) {
  if (HasFault("slow") && rank == 1) std::this_thread::sleep_for(std::chrono::seconds(1));
  std::vector<std::string> sent(size), received(size);
  for (const Operation& each : group) {
    const std::string summary = Describe(each, group.size());
    for (int r = 0; r < size; ++r) {
      if (Flows(each, r, rank)) received[r].append(summary.size() + each.bytes(), 0);
      if (!Flows(each, rank, r)) continue;
      const size_t offset = each.kind == Kind::kReduceScatter ? r * each.bytes() : 0;
      sent[r].append(summary).append(Contents(each.input) + offset, each.bytes());
    }
  }
  const bool is_whole = Swap(sent, received);

  std::vector<Write> writes;
  std::vector<size_t> used(size);
  for (const Operation& each : group) {
    const std::string summary = Describe(each, group.size());
    std::vector<const char*> parts;
    for (int r = 0; r < size; ++r) {
      if (!Flows(each, r, rank)) continue;
      if (is_whole && received[r].compare(used[r], summary.size(), summary)) Die(kDifferentCalls);
      parts.push_back(&received[r][used[r] + summary.size()]);
      used[r] += summary.size() + each.bytes();
    }
    if (parts.empty() || each.count == 0) continue;
    std::string& result = writes.emplace_back(Write{each.output, ""}).bytes;
    if (each.kind <= Kind::kReduceScatter) {
      result.resize(each.bytes());
      Info(each.type).fold(parts, result.data(), each.count, each.op);
      if (HasFault("corrupt") && rank == 1) ++result[0];
    } else {
      for (const char* part : parts) result.append(part, each.bytes());
    }
    if (!is_whole) result.assign(result.size(), '\xff');  // An aborted kernel leaves rubbish.
  }
  return writes;
}

// Sends and receives at once, so that full pipes cannot deadlock. False if it was aborted.
bool Fabric::Swap(const std::vector<std::string>& sent, std::vector<std::string>& received) {
  std::vector<size_t> put(size), taken(size);
  for (int idle_rounds = 0; !aborted_ && !shared_->kernel_was_aborted;) {
    bool finished = !HasFault("hang") && !HasFault("locked");
    size_t moved = 0;
    for (int r = 0; r < size; ++r) {
      const size_t out = pipe(rank, r).Put(&sent[r][put[r]], sent[r].size() - put[r]);
      const size_t wanted = shared_->has_left[r] ? 0 : received[r].size() - taken[r];
      const size_t in = pipe(r, rank).Take(&received[r][taken[r]], wanted);
      put[r] += out, taken[r] += in, moved += out + in;
      finished &= put[r] == sent[r].size() && taken[r] == received[r].size();
    }
    if (finished) return true;
    idle_rounds = moved ? 0 : idle_rounds + 1;
    if (idle_rounds) usleep(std::min(20 * idle_rounds, 1000));
  }
  shared_->kernel_was_aborted = true;
  return false;
}

int CountNcclKernels() { return kernels; }

}  // namespace simulator
