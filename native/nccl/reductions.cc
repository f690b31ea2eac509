// How an NcclTransport reduces.
#include <mutex>

#include "native/core/process.h"
#include "native/core/reduce.h"
#include "native/nccl/nccl_transport.h"

namespace collective::nccl {
namespace {

// From this size, copying a tensor in and out of the scratch costs more than its own NCCL call.
constexpr int64_t kLargeTensorBytes = 4 << 20;

Reduction ToNccl(ReduceOp op) {
  constexpr Reduction kOps[kNumReduceOps] = {kSum, kSum, kMin, kMax, kProduct};
  return kOps[static_cast<int>(op)];
}

}  // namespace

std::optional<NcclTransport::Direct> NcclTransport::FindDirect(const Call& call) const {
  const Reduction op = ToNccl(call.op);
  const bool is_mean = call.op == ReduceOp::kMean;
  if (IsInteger(call.dtype) && is_mean) return std::nullopt;  // The sum could overflow.
  if (IsComplex(call.dtype) && op == kProduct) return std::nullopt;
  if (call.dtype == DType::kBool) return Direct{kUInt8, op == kSum || op == kMax ? kMax : kMin, 1};
  if (is_mean && !division_) {
    static std::once_flag warned;
    std::call_once(warned, Warn,
                   "means are computed on the host, which is slow, because " + why_no_division_);
    return std::nullopt;
  }
  constexpr std::optional<Type> kTypes[kNumDTypes] = {
      kUInt8,  kInt8,    {},        kInt32,   kInt64,   kUInt8,   {},      kUInt32,
      kUInt64, kFloat16, kBFloat16, kFloat32, kFloat64, kFloat32, kFloat64};
  const auto type = kTypes[static_cast<int>(call.dtype)];
  if (!type) return std::nullopt;
  const bool sum_overflows = *type == kFloat16;
  return Direct{*type, op, SizeOf(call.dtype) / (IsComplex(call.dtype) ? 2 : 1),
                is_mean && sum_overflows, is_mean && !sum_overflows};
}

void NcclTransport::AllReduce(const Call& call, const Wait& wait) {
  if (call.CountBytes() == 0) return;
  const auto direct = FindDirect(call);
  Start(call, wait, [&] {
    std::vector<Operand> small, large;
    size_t small_bytes = 0;
    for (const Operand& operand : call.operands) {
      const int64_t bytes = CountElements(operand.shape) * SizeOf(call.dtype);
      const Operand tensor{operand.input, operand.output, {bytes}};
      if (!direct) {
        ReduceIndirectly(call, tensor.input, tensor.output, bytes);
      } else if (bytes >= kLargeTensorBytes) {
        large.push_back(tensor);
      } else if (bytes > 0) {
        if (small_bytes + bytes > kScratchBytes) {
          AllReduceFused(*direct, std::exchange(small, {}), {});
          small_bytes = 0;
        }
        small.push_back(tensor);
        small_bytes += bytes;
      }
    }
    if (direct) AllReduceFused(*direct, small, std::move(large));
  });
}

// One launch, in which the small tensors are one call and the large ones stay where they are.
void NcclTransport::AllReduceFused(const Direct& direct, const std::vector<Operand>& small,
                                   std::vector<Operand> large) {
  if (small.size() <= 1) {
    large.insert(large.end(), small.begin(), small.end());
    return AllReduceTogether(direct, std::move(large));
  }
  int64_t end = 0;
  for (const Operand& tensor : small) {
    engine_.Copy(At(scratch_.get(), end), tensor.input, tensor.shape[0]);
    end += tensor.shape[0];
  }
  large.push_back({scratch_.get(), scratch_.get(), {end}});
  AllReduceTogether(direct, std::move(large));
  int64_t begin = 0;
  for (const Operand& tensor : small) {
    engine_.Copy(tensor.output, At(scratch_.get(), begin), tensor.shape[0]);
    begin += tensor.shape[0];
  }
}

void NcclTransport::AllReduceTogether(const Direct& direct, std::vector<Operand> tensors) {
  for (Operand& tensor : tensors) {
    if (!direct.divides_first) break;
    Divide(direct, tensor.output, tensor.input, tensor.shape[0]);
    tensor.input = tensor.output;
  }
  engine_.Launch([&] {
    for (const Operand& tensor : tensors) {
      engine_.Issue(&NcclLibrary::ncclAllReduce, tensor.input, tensor.output,
                    tensor.shape[0] / direct.element_bytes, direct.type, direct.op);
    }
  });
  for (const Operand& tensor : tensors) {
    if (direct.divides_last) Divide(direct, tensor.output, tensor.output, tensor.shape[0]);
  }
}

void NcclTransport::Divide(const Direct& direct, void* to, const void* from, size_t bytes) {
  division_->Enqueue(direct.type, to, from, bytes / direct.element_bytes, size_, engine_.stream());
}

void NcclTransport::ReduceScatter(const Call& call, const Wait& wait) {
  if (call.CountBytes() == 0) return;
  const auto direct = FindDirect(call);
  const auto for_each_tensor = [&](const auto& visit) {
    for (size_t i = 0; i < call.operands.size(); ++i) visit(call.operands[i], StretchesOf(call, i));
  };
  Start(call, wait, [&] {
    if (!direct || direct->divides_first) {  // The input must not be divided in place.
      return for_each_tensor([&](const Operand& tensor, const std::vector<Span>& parts) {
        for (int r = 0; r < size_; ++r) {
          ReduceIndirectly(call, At(tensor.input, parts[r].begin),
                           r == rank_ ? tensor.output : nullptr, parts[r].length);
        }
      });
    }
    engine_.Launch([&] {
      for_each_tensor([&](const Operand& tensor, const std::vector<Span>& parts) {
        IssueReduceScatter(*direct, tensor, parts);
      });
    });
    if (!direct->divides_last) return;
    for_each_tensor([&](const Operand& tensor, const std::vector<Span>& parts) {
      Divide(*direct, tensor.output, tensor.output, parts[rank_].length);
    });
  });
}

void NcclTransport::IssueReduceScatter(const Direct& direct, const Operand& tensor,
                                       const std::vector<Span>& parts) {
  if (parts.back().end() == 0) return;
  if (AllAlike(parts)) {
    return engine_.Issue(&NcclLibrary::ncclReduceScatter, tensor.input, tensor.output,
                         parts[0].length / direct.element_bytes, direct.type, direct.op);
  }
  for (int r = 0; r < size_; ++r) {
    if (parts[r].length == 0) continue;
    engine_.Issue(&NcclLibrary::ncclReduce, At(tensor.input, parts[r].begin),
                  r == rank_ ? tensor.output : nullptr, parts[r].length / direct.element_bytes,
                  direct.type, direct.op, r);
  }
}

void NcclTransport::ReduceIndirectly(const Call& call, const void* input, void* output,
                                     size_t bytes) {
  const auto direct = FindDirect(call);
  const bool widen = SizeOf(call.dtype) == 2 && call.op != ReduceOp::kMean;
  const size_t step = kScratchBytes / (direct ? 1 : widen ? 2 : size_) / 16 * 16;
  for (size_t done = 0; done < bytes; done += step) {
    const size_t length = std::min(step, bytes - done);
    void* to = output ? At(output, done) : nullptr;
    if (direct) {
      AllReduceTogether(*direct,
                        {{At(input, done), scratch_.get(), {static_cast<int64_t>(length)}}});
      if (to) engine_.Copy(to, scratch_.get(), length);
    } else if (widen) {
      ReduceWidened(call, At(input, done), to, length / 2);
    } else {
      ReduceOnHost(call, At(input, done), to, length);
    }
  }
}

// 16-bit integers travel in 32-bit ones. In the high half they keep their order, and in the low
// half their sums and products.
void NcclTransport::ReduceWidened(const Call& call, const void* input, void* output, size_t count) {
  const bool ordered = call.op == ReduceOp::kMin || call.op == ReduceOp::kMax;
  const Type type = ordered && call.dtype == DType::kInt16 ? kInt32 : kUInt32;
  void *wide = scratch_.get(), *half = At(wide, ordered ? 2 : 0);
  COLLECTIVE_CUDA(cudaMemsetAsync, wide, 0, 4 * count, engine_.stream());
  engine_.CopyRows(half, 4, input, 2, 2, count);
  engine_.Launch([&] {
    engine_.Issue(&NcclLibrary::ncclAllReduce, wide, wide, count, type, ToNccl(call.op));
  });
  if (output) engine_.CopyRows(output, 2, half, 4, 2, count);
}

void NcclTransport::ReduceOnHost(const Call& call, const void* input, void* output, size_t bytes) {
  GatherSpans(input, scratch_.get(), LayOut(Sizes(size_, 1), bytes));
  if (!output) return;
  std::vector<char> gathered(size_ * bytes);
  std::vector<const void*> inputs;
  for (int r = 0; r < size_; ++r) inputs.push_back(&gathered[r * bytes]);
  engine_.Download(gathered.data(), scratch_.get(), gathered.size());
  FindReducer(call.dtype, call.op)(gathered.data(), inputs.data(), size_,
                                   bytes / SizeOf(call.dtype));
  engine_.Upload(output, gathered.data(), bytes);
}

}  // namespace collective::nccl
