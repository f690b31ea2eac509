#include "native/communicator.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "native/core/bytes.h"
#include "native/core/call_watch.h"
#include "native/core/float_mode.h"
#include "native/core/pack.h"
#include "native/core/process.h"
#include "native/core/site.h"
#include "native/core/timeline.h"

namespace collective {
namespace {

// One rank's account of its call, for the message when the ranks disagree.
struct Account {
  std::string problem, name;
  std::vector<std::string> items;

  std::string DescribeName() const {
    std::string text = name.empty() ? "gave no name" : "named it '" + name + "'";
    std::replace(text.begin(), text.end(), '\n', ' ');
    return text;
  }

  std::string DescribeItem(size_t index) const {
    return name.empty() ? items[index] : items[index] + " and " + DescribeName();
  }
};

// What each rank says of the first item in which two calls differ, or else of their names.
std::pair<std::string, std::string> FirstDifference(const Account& a, const Account& b) {
  for (size_t i = 0; i < std::min(a.items.size(), b.items.size()); ++i) {
    if (a.items[i] != b.items[i]) return {a.DescribeItem(i), b.DescribeItem(i)};
  }
  return {a.DescribeName(), b.DescribeName()};
}

void AllocateOutput(Call& call, int64_t extent, const Allocator& allocate) {
  Shape shape = call.operands[0].shape;
  shape[call.axis] = extent;
  call.operands[0].output = allocate(shape);
  call.allocates_output = true;
}

int64_t Sum(const Sizes& sizes) { return std::accumulate(sizes.begin(), sizes.end(), int64_t{0}); }

Call TensorCall(Operation operation, DType dtype, Operand tensor, const CallOptions& options) {
  Call call(operation, options);
  call.dtype = dtype;
  call.operands.push_back(std::move(tensor));
  return call;
}

// Returns every rank's `call.splits`.
std::vector<Sizes> GatherSplits(Channel& channel, const Call& call, const Wait& wait) {
  std::vector<Sizes> all;
  for (const std::string& bytes : channel.Gather(Writer().Put(call.splits).bytes(), wait))
    all.push_back(Reader(bytes).GetVector<int64_t>());
  return all;
}

// Every call asks, and getpid is a system call.
pid_t ProcessId() {
  static std::atomic<pid_t> id =
      (pthread_atfork(nullptr, nullptr, [] { id = getpid(); }), getpid());
  return id.load(std::memory_order_relaxed);
}

using Headers = std::vector<Header>;

// Returns the need of the calls that must end, if some rank is in a roll call that not all have
// come to. The other ranks then try again.
std::optional<Need> FindUnansweredRollCall(const Headers& headers) {
  Need least = Need::kOrdinary;
  bool alike = true;
  for (const Header& each : headers) {
    least = std::max(least, each.need);
    alike &= each.need == headers[0].need && each.digest == headers[0].digest &&
             each.lane == headers[0].lane;
  }
  return least == Need::kOrdinary || alike ? std::nullopt : std::optional(least);
}

}  // namespace

Communicator::Communicator(Group group, std::unique_ptr<Transport> transport,
                           double timeout_seconds)
    : group_(std::move(group)),
      transport_(std::move(transport)),
      timeout_seconds_(timeout_seconds),
      process_id_(ProcessId()) {
  group_.supervisor->Enrol(group_);
}

Communicator::~Communicator() {
  Close();
  // A forked child shares its parent's sockets and their polling, and must leave them be.
  if (!InOwnProcess()) static_cast<void>(transport_.release());
}

void Communicator::OrderAfter(void* stream, CallOptions& options) const {
  try {
    if (!gpu()) Fail(ErrorKind::kInvalid, "needs host memory for transport ", transport());
    options.ready = transport_->MarkStream(stream);
    options.stream = stream;
  } catch (const Error& error) {
    options.problem = Concat("it was given a GPU stream, but ", error.what());
  }
}

void Communicator::Run(Call& call, const Body& body) {
  if (!InOwnProcess()) throw ForkedError();
  if (busy_.exchange(true, std::memory_order_acquire)) {
    throw group_.OwnFault(
        ErrorKind::kInvalid, "called ", NameOf(call.operation),
        " while another thread was using its communicator. Split off one for each thread.");
  }
  struct Release {
    std::atomic<bool>& busy;
    ~Release() { busy.store(false, std::memory_order_release); }
  } release{busy_};
  const StandardFloatMode float_mode;
  call.Validate(size());
  while (!Attempt(call, body)) continue;
}

double Communicator::TimeoutOf(const CallOptions& options) const {
  return options.timeout_seconds > 0 ? options.timeout_seconds : timeout_seconds_;
}

void Communicator::Finish(const CallOptions& options) {
  try {
    transport_->Finish(Wait(TimeoutOf(options), options.cancelled));
  } catch (const Error& error) {
    group_.progress->Fail();
    throw error.Reworded("call #", instance_key(), " in group ", group_.key,
                         " failed: ", error.what());
  }
}

// Returns false if it only told the ranks that have joined what call to make next, only compared
// the sites, or only met another rank's roll call.
bool Communicator::Attempt(Call& call, const Body& body) {
  const CallOptions& options = call.options;
  const uint64_t key = instance_key() + 1;
  CallWatch watch(group_, call.operation, key);
  const Wait wait(TimeoutOf(options), options.cancelled, &watch, options.hurried);
  Channel& channel = transport_->channel();
  timeline::Span span;
  try {
    Header own = call.MakeHeader(key);
    own.device_shared = transport_->SharesDevice();
    if (!own.refused) transport_->Stage(call);
    const Headers headers = channel.Handshake(own, wait);
    span.EndWait();
    if (const std::optional<Need> ending = FindUnansweredRollCall(headers)) {
      if (own.need != *ending) return false;
      Fail(ErrorKind::kMismatch, "not all ranks came to the roll call");
    }
    const bool any_joined =
        std::any_of(headers.begin(), headers.end(), [](const Header& each) { return each.joined; });
    bool agreed = true;
    for (const Header& other : headers) {
      if (any_joined) break;
      if (other.lane != own.lane) Fail(ErrorKind::kOutOfTurn, "the ranks are in different lanes");
      call.device_shared |= other.device_shared;
      agreed &= !other.refused && other.digest == own.digest && other.instance_key == key;
    }
    if (agreed && !any_joined && HaveDifferentSites(headers)) {
      CompareSites(call, watch.title(), wait);
      call.sites_agree = true;  // Comparing has overwritten what was staged, so it starts again.
      return false;
    }
    instance_key_.store(key, std::memory_order_relaxed);
    if (!agreed) Diagnose(call, headers, watch.title(), wait);
    const bool only_briefs = any_joined && !own.joined;
    only_briefs ? void(channel.Gather(Brief(call), wait)) : body(headers, wait);
    if (!options.deferred) transport_->Finish(wait);
    span.Record(group_, call, key, false);
    group_.progress->Finish(key);
    return !only_briefs;
  } catch (const Error& error) {
    const bool comes_again =
        error.kind() == ErrorKind::kOutOfTurn || error.kind() == ErrorKind::kTooEarly;
    if (!comes_again) span.Record(group_, call, key, true);
    if (!error.ends_group()) {
      instance_key() == key ? group_.progress->Finish(key) : group_.progress->Withdraw();
      throw;
    }
    channel.Abort(error);
    group_.progress->Fail();
    const bool own_doing = error.worker() == group_.own_worker();
    if (error.kind() != ErrorKind::kTimeout && !own_doing) MarkAsVictim();
    throw error.Reworded(watch.title(), " failed: ", error.what());
  } catch (const std::exception& error) {
    // The peers are already moving data, and would wait for this rank's share.
    channel.Abort(group_.OwnFault(ErrorKind::kAborted, "could not go on: ", error.what()));
    group_.progress->Fail();
    throw;
  }
}

void Communicator::CompareSites(const Call& call, const std::string& title, const Wait& wait) {
  std::vector<Site> sites;
  for (const auto& bytes :
       transport_->channel().Gather(Writer().Put(call.options.site).bytes(), wait))
    sites.push_back(Reader(bytes).GetVector<int32_t>());
  const std::optional<std::pair<int, int>> ranks = FindConflict(sites);
  if (!ranks) return;
  ++instance_key_;
  const auto at = [&](int r) {
    return group_.members[r].name + " is at " + DescribeSite(sites[r]);
  };
  throw Blame(group_.members[ranks->second].worker, ErrorKind::kMismatch, title,
              " does not match: in the same traced function, ", at(ranks->first), ", but ",
              at(ranks->second),
              ".\nEvery replica must run the same collectives, in the same order.");
}

void Communicator::Diagnose(const Call& call, const Headers& headers, const std::string& title,
                            const Wait& wait) {
  Writer own;
  own.Put(call.problem).Put(call.options.name).Put(call.Describe());
  std::vector<Account> accounts;
  for (const std::string& bytes : transport_->channel().Gather(own.bytes(), wait)) {
    Reader reader(bytes);
    accounts.push_back(
        {reader.Get<std::string>(), reader.Get<std::string>(), reader.GetVector<std::string>()});
  }
  const auto& members = group_.members;
  for (int r = 0; r < size(); ++r) {
    if (headers[r].refused) {
      throw Blame(members[r].worker, ErrorKind::kInvalid, title, " is not valid on ",
                  members[r].name, ": ", accounts[r].problem, ".");
    }
  }
  for (int r = 1; r < size(); ++r) {
    if (headers[r].digest == headers[0].digest) continue;
    const auto [first, other] = FirstDifference(accounts[0], accounts[r]);
    throw Blame(
        members[r].worker, ErrorKind::kMismatch, title, " does not match: ", members[0].name, " ",
        first, ", ", members[r].name, " ", other,
        ".\nEvery replica must run the same collectives, in the same order, on the same shapes.");
  }
  Fail(ErrorKind::kSystem, "the ranks have counted different numbers of calls");
}

void Communicator::AllReduce(DType dtype, std::vector<Operand> pack, ReduceOp op,
                             const CallOptions& options) {
  Call call(Operation::kAllReduce, options);
  call.dtype = dtype;
  call.operands = std::move(pack);
  call.op = op;
  Run(call, [&](const Headers&, const Wait& wait) { transport_->AllReduce(call, wait); });
}

Sizes Communicator::AllGather(DType dtype, Operand tensor, int axis, const Allocator& allocate,
                              const CallOptions& options) {
  Call call = TensorCall(Operation::kAllGather, dtype, std::move(tensor), options);
  call.axis = axis;
  Sizes extents;
  Run(call, [&](const Headers& headers, const Wait& wait) {
    for (const Header& header : headers) extents.push_back(header.extent);
    AllocateOutput(call, Sum(extents), allocate);
    transport_->AllGather(call, extents, wait);
  });
  return extents;
}

Sizes Communicator::AllToAll(DType dtype, Operand tensor, Sizes splits, const Allocator& allocate,
                             const CallOptions& options) {
  Call call = TensorCall(Operation::kAllToAll, dtype, std::move(tensor), options);
  call.splits = std::move(splits);
  Sizes received;
  Run(call, [&](const Headers&, const Wait& wait) {
    const std::vector<Sizes> all_splits = GatherSplits(transport_->channel(), call, wait);
    received = Column(all_splits, rank());
    AllocateOutput(call, Sum(received), allocate);
    transport_->AllToAll(call, all_splits, wait);
  });
  return received;
}

void Communicator::ReduceScatter(DType dtype, Operand tensor, Sizes splits, ReduceOp op,
                                 const Allocator& allocate, const CallOptions& options) {
  Call call = TensorCall(Operation::kReduceScatter, dtype, std::move(tensor), options);
  call.splits = std::move(splits);
  call.op = op;
  Run(call, [&](const Headers&, const Wait& wait) {
    AllocateOutput(call, call.splits[rank()], allocate);
    transport_->ReduceScatter(call, wait);
  });
}

void Communicator::ReduceScatterPack(DType dtype, std::vector<Operand> pack, Sizes splits,
                                     ReduceOp op, const CallOptions& options) {
  Call call(Operation::kReduceScatter, options);
  call.dtype = dtype;
  call.operands = std::move(pack);
  call.splits = std::move(splits);
  call.op = op;
  Run(call, [&](const Headers&, const Wait& wait) { transport_->ReduceScatter(call, wait); });
}

void Communicator::AllGatherPack(DType dtype, std::vector<Operand> pack, Sizes splits,
                                 const CallOptions& options) {
  Call call(Operation::kAllGatherPack, options);
  call.dtype = dtype;
  call.operands = std::move(pack);
  call.splits = std::move(splits);
  Run(call, [&](const Headers&, const Wait& wait) { transport_->AllGatherPack(call, wait); });
}

void Communicator::Broadcast(DType dtype, Operand tensor, int root, const CallOptions& options) {
  Call call = TensorCall(Operation::kBroadcast, dtype, std::move(tensor), options);
  call.root = root;
  Run(call, [&](const Headers&, const Wait& wait) { transport_->Broadcast(call, wait); });
}

void Communicator::Barrier(const CallOptions& options) {
  Call call(Operation::kBarrier, options);
  Run(call, [](const Headers&, const Wait&) {});
}

bool Communicator::RollCall(const std::function<bool()>& is_present, bool is_dispensable,
                            const CallOptions& options) {
  Call call(Operation::kRollCall, options);
  call.need = is_dispensable ? Need::kDispensableRollCall : Need::kRollCall;
  std::vector<std::string> answers;
  try {
    Run(call, [&](const Headers&, const Wait& wait) {
      answers = transport_->channel().Gather(is_present() ? "here" : "", wait);
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kMismatch) throw;
    return false;
  }
  return std::count(answers.begin(), answers.end(), "") == 0;
}

std::vector<std::string> Communicator::Exchange(const std::string& bytes,
                                                const CallOptions& options) {
  Call call(Operation::kExchange, options);
  std::vector<std::string> all;
  Run(call,
      [&](const Headers&, const Wait& wait) { all = transport_->channel().Gather(bytes, wait); });
  return all;
}

std::vector<std::string> Communicator::Trade(const std::vector<std::string_view>& messages,
                                             const CallOptions& options) {
  Sizes lengths;
  for (const std::string_view message : messages) lengths.push_back(message.size());
  std::string sent;
  sent.reserve(Sum(lengths));
  for (const std::string_view message : messages) sent += message;

  const Operand bytes{sent.data(), nullptr, {Sum(lengths)}};
  Call call = TensorCall(Operation::kTrade, DType::kUInt8, bytes, options);
  call.splits = std::move(lengths);
  std::vector<std::string> received;
  Run(call, [&](const Headers&, const Wait& wait) {
    const std::vector<Sizes> splits = GatherSplits(transport_->channel(), call, wait);
    const Sizes incoming = Column(splits, rank());
    const std::unique_ptr<char[]> output(new char[Sum(incoming)]);
    call.operands[0].output = output.get();
    transport_->on_host().AllToAll(call, splits, wait);
    for (const Span span : LayOut(incoming, 1))
      received.emplace_back(output.get() + span.begin, span.length);
  });
  return received;
}

std::unique_ptr<Communicator> Communicator::Split(int color, int key, const CallOptions& options) {
  Call call(Operation::kSplit, options);
  std::unique_ptr<Communicator> result;
  Run(call, [&](const Headers&, const Wait& wait) {
    Channel& channel = transport_->channel();
    const auto choices = channel.Gather(Writer().Put(color).Put(key).bytes(), wait);
    // A rank with no color still takes part in the set-up, as a group of its own.
    std::vector<std::pair<int, int>> chosen;
    for (int r = 0; r < size(); ++r) {
      Reader choice(choices[r]);
      const bool same_color = choice.Get<int>() == color && color >= 0;
      if (same_color || r == rank()) chosen.emplace_back(choice.Get<int>(), r);
    }
    std::sort(chosen.begin(), chosen.end());

    const std::string suffix = Concat(".", ++splits_made_, ".", color < 0 ? -1 - rank() : color);
    Group part{group_.key + suffix, group_.id + suffix, {}, 0, group_.supervisor};
    for (const auto& [_, r] : chosen) {
      if (r == rank()) part.rank = part.size();
      part.members.push_back(group_.members[r]);
    }
    const Bootstrap bootstrap = [&](const std::string& bytes) {
      std::vector<std::string> all = channel.Gather(bytes, wait), own_part;
      for (const auto& [_, r] : chosen) own_part.push_back(std::move(all[r]));
      return own_part;
    };
    auto transport = transport_->Subgroup(part, bootstrap, wait);
    if (color < 0) return;
    result = std::make_unique<Communicator>(part, std::move(transport), timeout_seconds_);
  });
  return result;
}

bool Communicator::InOwnProcess() const { return ProcessId() == process_id_; }

Error Communicator::ForkedError() const {
  return Blame(group_.own_worker(), ErrorKind::kInvalid,
               "a forked process cannot use its parent's communicator");
}

void Communicator::Abort(const std::string& reason, ErrorKind kind) {
  if (!InOwnProcess()) return;
  const Error error = group_.OwnFault(kind, "aborted the group: ", reason);
  transport_->channel().Abort(kind == ErrorKind::kTimeout ? Error(kind, error.what()) : error);
}

void Communicator::AbortIfForsaken(const std::function<bool()>& is_main_thread_waiting) {
  const std::optional<Error> retirement = group_.supervisor->FindRetirement(group_);
  if (retirement && is_main_thread_waiting()) transport_->channel().Abort(*retirement);
}

void Communicator::Close() {
  if (!InOwnProcess()) return;
  if (!Failure()) group_.supervisor->AwaitTransfers(group_);
  // An earlier departure is the cause to pass on: this rank may be leaving because of it.
  transport_->channel().Abort(group_.supervisor->FindDeparture(group_).value_or(group_.OwnFault(
      ErrorKind::kPeerFailed,
      "has left the group: it finished or exited, or closed its strategy or communicator")));
}

}  // namespace collective
