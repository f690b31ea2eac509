#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "native/core/types.h"

namespace collective {

enum class Operation {
  kAllReduce,
  kAllGather,
  kAllToAll,
  kReduceScatter,
  kBroadcast,
  kBarrier,
  kExchange,
  kTrade,
  kSplit,
  kJoin,
  kAllGatherPack,
  kRollCall,
};
inline constexpr uint32_t kNumOperations = static_cast<uint32_t>(Operation::kRollCall) + 1;

const char* NameOf(Operation operation);

// A dense, row-major tensor. `output` may equal `input`, and is null where the call allocates it.
struct Operand {
  const void* input = nullptr;
  void* output = nullptr;
  Shape shape;
};

// Provides the output, once the ranks have agreed on its shape.
using Allocator = std::function<void*(const Shape&)>;

struct CallOptions {
  double timeout_seconds = 0;       // 0 takes the communicator's.
  std::function<bool()> cancelled;  // Polled while the call waits.
  std::string label;                // Must be the same on every rank.
  std::string name;                 // So must this, which is the user's own for the call.
  uint64_t lane = 0;                // Calls match only within a lane; see CallQueue.
  // Makes the call fail with kTooEarly instead of sleeping until the peers arrive. See
  // Transport::CanHurry.
  bool hurried = false;
  // What the caller found wrong with its own arguments. The call still takes place, so that every
  // rank hears of it and none is left waiting.
  std::string problem;
  // Where a traced program makes the call, or empty. See site.h.
  std::vector<int32_t> site;
  // The call may return once it is queued on a GPU's stream. See Communicator::Finish.
  bool deferred = false;
  // The GPU stream that writes the inputs, and an event after it has. See Communicator::OrderAfter.
  void* stream = nullptr;
  std::shared_ptr<void> ready;
};

// How much a call depends on the other ranks. Of calls that do not match, those that need them
// least end with no for an answer, unless all are ordinary.
enum class Need : uint8_t { kOrdinary, kRollCall, kDispensableRollCall };

// What each rank shows the others at the start of a call.
struct Header {
  uint64_t lane;
  uint64_t instance_key;
  uint64_t digest;     // Of everything that the ranks must agree on.
  uint64_t site;       // A digest of the call's site, or 0 if there is none to compare.
  int64_t extent;      // This rank's length along the axis of an all-gather.
  bool refused;        // Its arguments are not valid.
  bool device_shared;  // Its GPU also serves another group.
  // It is in Communicator::Join. Then `extent` is when it arrived, or 0 if it has said so before.
  bool joined;
  Need need;
};

// One collective as one rank asked for it.
struct Call {
  Call(Operation operation, const CallOptions& options) : operation(operation), options(options) {}

  Operation operation;
  const CallOptions& options;
  DType dtype = DType::kUInt8;
  std::vector<Operand> operands;
  ReduceOp op = ReduceOp::kSum;
  Need need = Need::kOrdinary;
  int root = 0;
  int axis = 0;
  Sizes splits;         // The rows for each rank. In a pack, those of one tensor after another's.
  int64_t arrival = 0;  // When a join began, in microseconds.
  std::string problem;
  bool allocates_output = false;  // Only after the handshake.
  bool sites_agree = false;       // An earlier attempt has compared the sites.
  bool device_shared = false;     // Some rank's device also serves another group.

  // Fills in defaults and sets `problem`.
  void Validate(int group_size);
  Header MakeHeader(uint64_t instance_key) const;
  // The contents of the digest in words, for when digests differ. The name is left out.
  std::vector<std::string> Describe() const;
  size_t CountBytes() const;
};

}  // namespace collective
