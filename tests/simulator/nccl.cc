// NCCL's entry points, with the rules of a non-blocking communicator enforced.
#include <cstring>
#include <set>
#include <thread>

#include "tests/simulator/fabric.h"
#include "tests/simulator/memory.h"
#include "tests/simulator/report.h"

using namespace simulator;

struct ncclComm {
  std::shared_ptr<Fabric> fabric;
  int gpu;
  int channels;
  bool is_ready = false;
  std::atomic<bool> in_use{false};
  // What ncclGroupEnd has accepted. It is launched at the second poll.
  std::vector<Operation> pending = {};
  Stream* stream = nullptr;
  int polls_left = 2;
  std::set<std::pair<Kind, int>> connections = {};
  int64_t charged_bytes = 0;
  bool is_out_of_memory = false;
};

namespace {

// Roughly what NCCL takes on an H100.
constexpr int kChannels = 32;
constexpr int64_t kCollectiveBytesAChannel = 24 << 20, kPeerBytesAChannel = 6 << 20;

std::mutex live_mutex;
auto& live = *new std::set<ncclComm_t>;

thread_local int group_depth = 0;
thread_local ncclComm_t group_comm = nullptr;

class Exclusive {
 public:
  explicit Exclusive(ncclComm_t comm) : comm_(comm) {
    const std::lock_guard lock(live_mutex);
    if (!live.count(comm)) Die("a communicator was used after its abort");
    if (comm->in_use.exchange(true)) Die("two threads used a communicator at once");
  }
  ~Exclusive() { comm_->in_use = false; }

 private:
  ncclComm_t comm_;
};

int NcclSetting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : otherwise;
}

// Takes the buffers that NCCL would on the first use of a connection.
void Connect(ncclComm_t comm, const Operation& operation) {
  const bool collective = operation.is_collective();
  const auto key = collective ? std::pair(Kind::kAllReduce, 0)  // They share theirs.
                              : std::pair(operation.kind, operation.peer);
  if (!Setting("NCCL_MEMORY", 0) || !comm->connections.insert(key).second) return;
  const int peer_channels =
      std::min(comm->channels, NcclSetting("NCCL_MAX_P2P_NCHANNELS", kChannels));
  const int64_t bytes =
      collective ? comm->channels * kCollectiveBytesAChannel : peer_channels * kPeerBytesAChannel;
  if (Charge(comm->gpu, bytes)) {
    comm->charged_bytes += bytes;
  } else {
    comm->is_out_of_memory = true;
  }
}

void Launch(ncclComm_t comm) {
  constexpr const char* kNames[] = {"all_reduce", "reduce", "reduce_scatter", "all_gather",
                                    "broadcast",  "send",   "receive"};
  const std::vector<Operation> group = std::exchange(comm->pending, {});
  SetLaunchPending(comm->stream, false);
  std::string entry = "launch " + std::to_string(comm->gpu);
  for (const Operation& each : group) {
    Connect(comm, each);
    entry += std::string(" ") + kNames[int(each.kind)] + ":" + std::to_string(each.bytes());
  }
  if (comm->is_out_of_memory) return;
  Note(entry);
  comm->fabric->Launch(comm->stream, group);
}

ncclResult_t Issue(const Operation& operation, ncclComm_t comm, cudaStream_t handle) {
  if (!operation.is_collective() && group_depth == 0)
    Breach("sends and receives outside a group can deadlock");
  if (operation.op > ncclMin) Die("ncclAvg and PreMulSum turn NVLS off");
  ncclGroupStart();
  {
    const Exclusive exclusive(comm);
    if (!comm->is_ready || (!comm->pending.empty() && group_comm != comm))
      Die("a call was made during ncclInProgress");
    if (group_comm && group_comm != comm) Die("groups of several communicators are not simulated");
    if (operation.peer < 0 || operation.peer >= comm->fabric->size) Die("there is no such rank");
    comm->stream = StreamOf(handle);
    if (GpuOf(comm->stream) != comm->gpu) Die("NCCL was given the stream of another GPU");
    comm->pending.push_back(operation);
    group_comm = comm;
  }
  return ncclGroupEnd();
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  return *version = Setting("NCCL_VERSION", NCCL_VERSION_CODE), ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "unhandled system error" : "unhandled cuda error";
}

const char* ncclGetLastError(ncclComm_t comm) {
  return comm && comm->is_out_of_memory ? "Cuda failure 2 'out of memory'"
                                        : "The simulator was told to fail.";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return *id = Fabric::MakeId(), ncclSuccess; }

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  const unsigned magic = std::exchange(config.magic, 0);
  std::memcpy(&config, given, std::min(given->size, sizeof config));
  if (config.magic != magic) return ncclInvalidArgument;
  if (config.version < NCCL_VERSION(2, 14, 0) || config.blocking != 0)
    Breach("a blocking communicator cannot be aborted safely");
  const bool is_limited = config.version >= NCCL_VERSION(2, 17, 0) && config.maxCTAs > 0;
  const int channels = NcclSetting("NCCL_MAX_CTAS", is_limited ? config.maxCTAs : kChannels);

  *result = new ncclComm{std::make_shared<Fabric>(id, rank, size, CurrentGpu()), CurrentGpu(),
                         std::min(channels, kChannels)};
  if (!NcclSetting("NCCL_RUNTIME_CONNECT", 1)) Connect(*result, {});
  const std::lock_guard lock(live_mutex);
  live.insert(*result);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Exclusive exclusive(comm);
  if (group_depth > 0) Breach("a communicator was polled inside a group");
  if (comm->polls_left > 0 && --comm->polls_left == 0 && !comm->pending.empty()) Launch(comm);
  comm->is_ready |= comm->polls_left == 0 && comm->fabric->HaveAllArrived() && !HasFault("stuck");
  *state = comm->is_ready && comm->pending.empty() ? ncclSuccess : ncclInProgress;
  if (comm->is_ready && comm->fabric->rank == 1 && HasFault("error")) *state = ncclSystemError;
  if (comm->is_out_of_memory) *state = ncclUnhandledCudaError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const Exclusive exclusive(comm);
    if (group_depth > 0) Breach("a communicator was aborted inside a group");
    comm->fabric->Abort();
    if (!comm->pending.empty()) SetLaunchPending(comm->stream, false);
    Charge(comm->gpu, -comm->charged_bytes);
  }
  int current = 0;  // NCCL switches to the communicator's GPU, and back to this one.
  cudaGetDevice(&current);
  cudaSetDevice(current);
  while (HasFault("abort_hangs")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const std::lock_guard lock(live_mutex);
  live.erase(comm);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ++group_depth, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) Die("a group was ended that had not been started");
  if (--group_depth > 0 || !group_comm) return ncclSuccess;
  ncclComm_t comm = std::exchange(group_comm, nullptr);
  const Exclusive exclusive(comm);
  comm->polls_left = 2;
  SetLaunchPending(comm->stream, true);
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Issue({Kind::kAllReduce, in, out, count, type, op, 0}, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Issue({Kind::kReduce, in, out, count, type, op, root}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Issue({Kind::kReduceScatter, in, out, count, type, op, 0}, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Issue({Kind::kAllGather, in, out, count, type, ncclSum, 0}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Issue({Kind::kBroadcast, in, out, count, type, ncclSum, root}, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue({Kind::kSend, in, nullptr, count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue({Kind::kReceive, nullptr, out, count, type, ncclSum, peer}, comm, stream);
}
