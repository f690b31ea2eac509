#include "native/core/call.h"

#include <algorithm>

#include "native/core/digest.h"
#include "native/core/error.h"
#include "native/core/site.h"

namespace collective {
namespace {

bool Reduces(const Call& call) {
  return call.operation == Operation::kAllReduce || call.operation == Operation::kReduceScatter;
}

// Whether all ranks cut the call's tensors alike, into a stretch for each.
bool HasStretches(const Call& call) {
  return call.operation == Operation::kReduceScatter || call.operation == Operation::kAllGatherPack;
}

bool SplitsRows(const Call& call) {
  return call.operation == Operation::kAllToAll || HasStretches(call);
}

// The axis along which ranks may differ, or -1.
int FreeAxis(const Call& call) {
  const bool uneven = call.operation == Operation::kAllGather ||
                      call.operation == Operation::kAllToAll || call.operation == Operation::kTrade;
  return uneven ? call.axis : -1;
}

std::string Bracketed(const std::vector<int64_t>& numbers, int starred = -1) {
  std::string text = "[";
  for (int i = 0; i < static_cast<int>(numbers.size()); ++i) {
    text += (i ? "," : "") + (i == starred ? "*" : std::to_string(numbers[i]));
  }
  return text + "]";
}

std::string CheckSplits(const Sizes& splits, int64_t rows, int group_size) {
  if (static_cast<int>(splits.size()) != group_size) {
    return Concat("splits ", Bracketed(splits), " must have one entry for each of the ", group_size,
                  " replicas");
  }
  int64_t left = rows;
  for (int64_t split : splits) {
    if (split < 0) return Concat("splits ", Bracketed(splits), " must not be negative");
    left = split > left ? -1 : left - split;
  }
  return left ? Concat("splits ", Bracketed(splits), " do not add up to the ", rows, " rows") : "";
}

std::string CheckPackSplits(const Call& call, int group_size) {
  if (call.splits.size() != call.operands.size() * group_size) {
    return Concat("a pack of ", call.operands.size(), " tensors needs ", group_size,
                  " splits for each, but has ", call.splits.size(), " in all");
  }
  auto first = call.splits.begin();
  for (const Operand& operand : call.operands) {
    if (operand.shape.empty()) return "a scalar has no rows to split";
    const std::string problem =
        CheckSplits(Sizes(first, first + group_size), operand.shape[0], group_size);
    if (!problem.empty()) return problem;
    first += group_size;
  }
  return "";
}

std::string FindProblem(Call& call, int group_size) {
  if (Reduces(call) && !CanReduce(call.dtype, call.op)) {
    return Concat("the ", NameOf(call.op), " of ", NameOf(call.dtype), " values is not defined");
  }
  if (call.root < 0 || call.root >= group_size) {
    return Concat("root ", call.root, " is not one of the ", group_size, " replicas");
  }
  if (call.operation == Operation::kTrade && static_cast<int>(call.splits.size()) != group_size) {
    return Concat("there must be one message for each of the ", group_size, " replicas, not ",
                  call.splits.size());
  }
  if (call.operation != Operation::kAllGather && !SplitsRows(call)) return "";
  if (call.operands.size() != 1) return CheckPackSplits(call, group_size);

  const Shape& shape = call.operands[0].shape;
  const int dimensions = static_cast<int>(shape.size());
  if (call.axis < -dimensions || call.axis >= dimensions) {
    return Concat(NameOf(call.dtype), Bracketed(shape), " has no axis ", call.axis);
  }
  if (call.axis < 0) call.axis += dimensions;
  if (!SplitsRows(call)) return "";
  if (call.splits.empty()) call.splits = SplitEvenly(shape[0], group_size);
  return CheckSplits(call.splits, shape[0], group_size);
}

}  // namespace

const char* NameOf(Operation operation) {
  constexpr const char* kNames[] = {"all_reduce", "all_gather", "all_to_all", "reduce_scatter",
                                    "broadcast",  "barrier",    "exchange",   "trade",
                                    "split",      "join",       "all_gather", "roll_call"};
  return kNames[static_cast<int>(operation)];
}

void Call::Validate(int group_size) {
  problem = options.problem.empty() ? FindProblem(*this, group_size) : options.problem;
}

Header Call::MakeHeader(uint64_t instance_key) const {
  Header header{options.lane, instance_key,     0,     sites_agree ? 0 : DigestOf(options.site),
                arrival,      !problem.empty(), false, operation == Operation::kJoin,
                need};
  if (header.refused) return header;
  Digest digest;
  digest.Add(static_cast<int>(operation)).Add(static_cast<int>(dtype)).Add(static_cast<int>(op));
  digest.Add(root).Add(axis).Add(options.label).Add(options.name).Add(operands.size());
  const int free_axis = FreeAxis(*this);
  for (const Operand& operand : operands) {
    digest.Add(operand.shape.size());
    for (int i = 0; i < static_cast<int>(operand.shape.size()); ++i) {
      if (i != free_axis) digest.Add(operand.shape[i]);
    }
  }
  if (HasStretches(*this)) {
    for (int64_t split : splits) digest.Add(split);
  }
  if (free_axis >= 0) header.extent = operands[0].shape[free_axis];
  header.digest = digest.value();
  return header;
}

std::vector<std::string> Call::Describe() const {
  std::vector<std::string> items{Concat("called ", NameOf(operation))};
  if (Reduces(*this)) items.push_back(Concat("asked for the ", NameOf(op)));
  if (operation == Operation::kBroadcast) items.push_back(Concat("named root ", root));
  if (operation == Operation::kAllGather) items.push_back(Concat("named axis ", axis));
  for (const Operand& operand : operands) {
    items.push_back(Concat("passed ", NameOf(dtype), Bracketed(operand.shape, FreeAxis(*this))));
  }
  items.push_back(Concat("passed only ", operands.size(), " tensor(s)"));
  if (HasStretches(*this)) items.push_back("passed splits " + Bracketed(splits));
  items.push_back(options.label.empty() ? "gave no label" : "was at '" + options.label + "'");
  return items;
}

size_t Call::CountBytes() const {
  size_t elements = 0;
  for (const Operand& operand : operands) elements += CountElements(operand.shape);
  return elements * SizeOf(dtype);
}

}  // namespace collective
