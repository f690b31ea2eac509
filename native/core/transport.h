#pragma once

#include <memory>
#include <string>
#include <vector>

#include "native/core/call.h"
#include "native/core/error.h"
#include "native/core/group.h"
#include "native/core/wait.h"

namespace collective {

// The host-side link between a group's ranks, over which they agree on each call.
class Channel {
 public:
  virtual ~Channel() = default;

  // Opens a call and returns every rank's header. No output is written before it returns.
  virtual std::vector<Header> Handshake(const Header& header, const Wait& wait) = 0;

  // Within an open call, returns every rank's bytes.
  virtual std::vector<std::string> Gather(const std::string& bytes, const Wait& wait) = 0;

  // Fails the current and all later calls on every rank. Any thread may call it; the first wins.
  virtual void Abort(const Error& error) = 0;

  // Why the group has ended, if it has.
  virtual std::optional<Error> Failure() = 0;

  // The error that some rank gave to Abort, if any. Unlike Failure, it ignores a lost worker.
  virtual std::optional<Error> AbortCause() = 0;
};

// Moves the tensors of calls that are valid, agreed on and have their outputs allocated.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual const char* name() const = 0;
  virtual Channel& channel() = 0;
  // The transport between the same ranks that takes host memory.
  virtual Transport& on_host() { return *this; }

  // The tensors' GPU, an event after the work on a stream, and whether the GPU also serves another
  // group. Host transports keep the defaults. Any thread may call them.
  virtual std::optional<int> gpu() const { return std::nullopt; }
  virtual std::shared_ptr<void> MarkStream(void* /*stream*/) const { return nullptr; }
  virtual bool SharesDevice() const { return false; }

  // Whether the work of a deferred call may be unfinished, and the wait for it.
  virtual bool IsAtWork() const { return false; }
  virtual void Finish(const Wait& /*wait*/) {}

  // Whether to try the next call in a hurry: the transport honours that, and it may well succeed.
  virtual bool CanHurry() const { return false; }

  // Zeroed memory of the kind that tensors must be in.
  virtual std::shared_ptr<void> Zeros(size_t bytes) const {
    return std::shared_ptr<char[]>(new char[bytes]());
  }

  // Is shown a call just before Handshake, so that a small tensor can travel with its header.
  virtual void Stage(const Call& /*valid_call*/) {}

  virtual void AllReduce(const Call& call, const Wait& wait) = 0;
  virtual void ReduceScatter(const Call& call, const Wait& wait) = 0;
  virtual void Broadcast(const Call& call, const Wait& wait) = 0;
  // `extents[r]` is rank r's length along the axis.
  virtual void AllGather(const Call& call, const Sizes& extents, const Wait& wait) = 0;
  virtual void AllGatherPack(const Call& call, const Wait& wait) = 0;
  // `splits[r][s]` is the number of rows that rank r sends to rank s.
  virtual void AllToAll(const Call& call, const std::vector<Sizes>& splits, const Wait& wait) = 0;

  // Makes a transport of the same kind for this rank's part of a split. Every rank calls it, and
  // all parts must use `bootstrap` the same number of times.
  virtual std::unique_ptr<Transport> Subgroup(const Group& group, const Bootstrap& bootstrap,
                                              const Wait& wait) = 0;
};

}  // namespace collective
