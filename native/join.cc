// How a rank that has run out of work goes on serving the others' calls.
#include "native/communicator.h"
#include "native/core/bytes.h"

namespace collective {

// What a joined rank needs to make the same call.
std::string Communicator::Brief(const Call& call) {
  Writer brief;
  brief.Put(call.operation).Put(call.dtype).Put(call.op).Put(call.axis).Put(call.options.lane);
  brief.Put(call.options.label).Put(call.options.name).Put(call.problem.empty());
  brief.Put(call.operands.size());
  for (const Operand& operand : call.operands) brief.Put(operand.shape);
  return brief.bytes();
}

int Communicator::Join(const CallOptions& options) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  for (int64_t arrival = now / std::chrono::microseconds(1);; arrival = 0) {
    Call call(Operation::kJoin, options);
    call.arrival = arrival;
    std::string brief;
    int last = 0;
    Run(call, [&](const std::vector<Header>& headers, const Wait& wait) {
      const auto active = std::find_if(headers.begin(), headers.end(),
                                       [](const Header& each) { return !each.joined; });
      if (active != headers.end())
        brief = transport_->channel().Gather("", wait)[active - headers.begin()];
      for (int r = 0; r < size(); ++r) last = headers[r].extent > headers[last].extent ? r : last;
    });
    if (brief.empty()) return last;
    try {
      FillWithZeros(brief, options);
    } catch (const Error& error) {
      // A bad call is for those who made it to deal with.
      if (error.ends_group() || error.kind() == ErrorKind::kCancelled) throw;
    }
  }
}

void Communicator::FillWithZeros(const std::string& bytes, CallOptions options) {
  Reader brief(bytes);
  const auto operation = brief.Get<Operation>();
  const auto dtype = brief.Get<DType>();
  const auto op = brief.Get<ReduceOp>();
  const int axis = brief.Get<int>();
  options.lane = brief.Get<uint64_t>();
  options.label = brief.Get<std::string>();
  options.name = brief.Get<std::string>();
  options.site.clear();  // That of the join, which the others' call must not be compared with.
  const bool valid = brief.Get<bool>();
  std::vector<Operand> operands(brief.Get<size_t>());
  for (Operand& operand : operands) operand.shape = brief.GetVector<int64_t>();

  std::vector<std::shared_ptr<void>> memory;
  const Allocator zeros = [&](const Shape& shape) {
    return memory.emplace_back(transport_->Zeros(CountElements(shape) * SizeOf(dtype))).get();
  };
  if (!valid) {
    Barrier(options);  // The caller's own complaint is then the only one.
  } else if (operation == Operation::kAllReduce) {
    for (Operand& operand : operands) operand.input = operand.output = zeros(operand.shape);
    AllReduce(dtype, operands, op, options);
  } else if (operation == Operation::kAllGather) {
    operands[0].shape[axis] = 0;
    operands[0].input = zeros({1});
    AllGather(dtype, operands[0], axis, zeros, options);
  } else if (operation == Operation::kExchange) {
    Exchange("", options);
  } else {
    options.problem = "it has joined, and so takes part only in all-reduce and all-gather";
    Barrier(options);
  }
}

}  // namespace collective
