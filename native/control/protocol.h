#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "native/core/error.h"

// Every worker keeps one connection to the coordinator, a thread of rank 0. A frame on it is a
// 32-bit length, then that many bytes: a Message and the fields listed with it, as Writer puts
// them.
namespace collective::control {

inline constexpr uint64_t kMagic = 0x3176746c'6c6f63c5;
inline constexpr uint32_t kProtocolVersion = 6;

inline constexpr size_t kMaxGreetingBytes = 4 << 10;  // Until a connection is known to be a worker.
inline constexpr size_t kMaxFrameBytes = 32 << 20;
inline constexpr size_t kMaxRoundBytes = kMaxFrameBytes / 2;  // All the parts of a round together.
inline constexpr size_t kMaxReasonBytes = 1800;
inline constexpr int kMaxGroupSize = 1 << 16;

inline constexpr int kTickMilliseconds = 100;   // Both ends look at their clocks this often.
inline constexpr double kInquirySeconds = 0.5;  // How long the workers get to report.

enum class Message : uint8_t {
  // The rendezvous, in this order.
  kHello,      // worker: magic, version, nonce, job digest, rank, number of workers
  kChallenge,  // coordinator: nonce
  kProof,      // worker: its signature of the hello and the challenge
  kWelcome,    // coordinator: its own signature of them
  kRejected,   // coordinator: why; and to a worker that was admitted, the one that left
  kWaiting,    // coordinator: who has not come yet, in words; the first such worker
  kStart,      // coordinator: the seconds of silence after which a worker is lost; the IP
               // address at which the workers have reached it, or "" if it is alone
  kCalledOff,  // coordinator, in place of kStart: the Error that keeps the job from starting
  // From a worker.
  kPart,      // group id, rank in the group, group size, bytes
  kWithdraw,  // group id, rank in the group, whether to take the part back or only hear who is late
  kInquire,   // group id
  kReport,    // inquiry number, the Positions of its ranks in that group
  kTrace,     // timeline events
  kGoodbye,   // an Error, whose message is the last words
  // From the coordinator.
  kWhole,      // group id, rank in the group, every rank's bytes
  kWithdrawn,  // group id, rank in the group, the ranks that had sent no part
  kQuestion,   // group id, inquiry number
  kPositions,  // group id, all that were reported, whether every worker reported in time
  kDeparture,  // worker, whether it said goodbye, the Error for its peers
  // Both ways.
  kAbort,     // group id, the calls that may still complete, the Error
  kRetire,    // group id, the calls that it had finished; from the coordinator, also the worker
  kTimeline,  // from rank 0 to all: whether to record
  kHeartbeat,
};

inline double HeartbeatInterval(double timeout_seconds) {
  return std::min(timeout_seconds / 10, 0.5);
}

// These errors say how a worker was lost. Their messages are to follow its name; see Named.
inline Error Died(int worker) {
  return Blame(worker, ErrorKind::kPeerFailed,
               "has died: it was killed or crashed, and said no goodbye");
}

inline Error FellSilent(int worker, double seconds) {
  return Error(
      ErrorKind::kPeerFailed, Cause::kSilent, worker,
      Concat("has been silent for ", std::floor(seconds * 10) / 10,
             " s: it is frozen, or its link is cut. COLLECTIVE_HEARTBEAT_TIMEOUT sets the limit."));
}

inline Error BrokeProtocol(int worker, std::string_view words) {
  return Error(ErrorKind::kPeerFailed, Cause::kSystem, worker, words);
}

// Puts the name of `worker` before the message.
inline Error Named(int worker, const Error& error) {
  return error.Reworded("rank ", worker, " ", error.what());
}

[[noreturn]] inline void Malformed() {
  Fail(ErrorKind::kSystem, "a peer sent a malformed message");
}

}  // namespace collective::control
