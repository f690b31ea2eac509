#include "native/ucx/network.h"

#include <sched.h>

#include <thread>

#include "native/core/descriptor.h"
#include "native/ucx/context.h"

namespace collective::ucx {
namespace {

constexpr std::chrono::microseconds kSpinTime{300};  // Several round trips.
// A cancelled call ends the group, so one that is moving gets this long.
constexpr double kCancelGraceSeconds = 0.2;
constexpr double kCauseSeconds = 1;  // For the coordinator to say why a connection broke.
constexpr std::chrono::milliseconds kGlance{1};
constexpr double kShutdownSeconds = 0.2;
constexpr double kConnectSeconds = 0.2;  // Well within the kCauseSeconds of the peer.
constexpr double kRecheckSeconds = 0.5;
constexpr ucp_tag_t kWholeTag = ~ucp_tag_t{0};
const ucp_request_param_t kPlain{};
// With fewer, UCX cannot load and make a worker, and does not always survive trying.
constexpr int kDescriptorsToStart = 8;
// After UCX has failed for want of a descriptor, it has closed a socket or two.
constexpr int kDescriptorsToConnect = 3;

const Library& LoadWithRoom() {
  if (!HasFreeDescriptors(kDescriptorsToStart))
    Fail(ErrorKind::kSystem, "cannot start UCX: ", ErrnoText(EMFILE));
  return Ucx();
}

ucp_tag_t Tag(int sender, Network::Stream stream) {
  return static_cast<ucp_tag_t>(stream) << 32 | sender;
}

}  // namespace

Network::Network(Group group, const control::Interface& interface)
    : ucx_(LoadWithRoom()),
      group_(std::move(group)),
      endpoints_(group_.size()),
      is_reached_(group_.size()) {
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucx_.Check(ucx_.ucp_worker_create(ContextFor(interface), &params, &worker_), "make a UCX worker");
  const ucs_status_t status = ucx_.ucp_worker_get_efd(worker_, &events_);
  if (status != UCS_OK) Shutdown();
  ucx_.Check(status, "sleep on UCX's events");
}

std::string Network::address() const {
  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
  ucx_.Check(ucx_.ucp_worker_query(worker_, &attributes), "get its UCX address");
  std::string bytes(reinterpret_cast<char*>(attributes.address), attributes.address_length);
  ucx_.ucp_worker_release_address(worker_, attributes.address);
  return bytes;
}

ucp_ep* Network::Endpoint(int peer) {
  if (endpoints_[peer]) return endpoints_[peer];
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.address = reinterpret_cast<const ucp_address_t*>(addresses_[peer].data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  // A peer that has finished may hang up. If that matters, a transfer fails too.
  params.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};
  ucp_ep_h endpoint;
  const ucs_status_t status = ucx_.ucp_ep_create(worker_, &params, &endpoint);
  if (status != UCS_OK) FailOnLink(peer, status);
  return endpoints_[peer] = endpoint;
}

void Network::Send(int peer, Stream stream, const void* data, size_t bytes, size_t due) {
  if (failure_) throw *failure_;
  if (bytes == 0) return;
  Track(ucx_.ucp_tag_send_nbx(Endpoint(peer), data, bytes, Tag(group_.rank, stream), &kPlain), peer,
        false, due);
}

void Network::Receive(int peer, Stream stream, void* data, size_t bytes, size_t due) {
  if (failure_) throw *failure_;
  if (bytes == 0) return;
  Track(ucx_.ucp_tag_recv_nbx(worker_, data, bytes, Tag(peer, stream), kWholeTag, &kPlain), peer,
        true, due);
}

void Network::Track(void* request, int peer, bool receiving, size_t due) {
  if (UCS_PTR_IS_ERR(request)) FailOnLink(peer, UCS_PTR_STATUS(request));
  if (request) transfers_.insert({due, {request, peer, receiving}});
}

void Network::Await(const Wait& wait, size_t due) {
  while (!transfers_.empty() && transfers_.begin()->first <= due) {
    const Transfer transfer = transfers_.begin()->second;
    ucs_status_t status;
    ProgressUntil(wait, transfer.peer, [&] {
      return (status = ucx_.ucp_request_check_status(transfer.request)) != UCS_INPROGRESS;
    });
    ucx_.ucp_request_free(transfer.request);
    transfers_.erase(transfers_.begin());
    // A peer may take what it was sent and leave before its acknowledgement is read.
    if (status != UCS_OK && (transfer.receiving || !IsOrderlyEnd()))
      FailOnLink(transfer.peer, status);
    if (transfer.receiving) is_reached_[transfer.peer] = true;
  }
}

std::string Network::ReceiveAny(int peer, Stream stream, const Wait& wait) {
  if (failure_) throw *failure_;
  ucp_tag_recv_info_t found;
  ProgressUntil(wait, peer, [&] {
    return ucx_.ucp_tag_probe_nb(worker_, Tag(peer, stream), kWholeTag, 0, &found) != nullptr;
  });
  std::string bytes;
  try {
    bytes.resize(found.length);
  } catch (const std::exception& error) {
    Stop(group_.OwnFault(ErrorKind::kAborted, "could not go on: ", error.what()));
  }
  is_reached_[peer] = true;
  Receive(peer, stream, bytes.data(), bytes.size());
  Await(wait);
  return bytes;
}

void Network::Flush(const Wait& wait) {
  if (failure_) throw *failure_;
  Await(wait);
  // It fails only for peers that have hung up, and so need nothing more.
  void* request = ucx_.ucp_worker_flush_nbx(worker_, &kPlain);
  if (!request || UCS_PTR_IS_ERR(request)) return;
  transfers_.insert({0, {request, group_.rank, false}});
  ProgressUntil(wait, group_.rank,
                [&] { return ucx_.ucp_request_check_status(request) != UCS_INPROGRESS; });
  ucx_.ucp_request_free(request);
  transfers_.clear();
}

template <typename Done>
void Network::ProgressUntil(const Wait& wait, int peer, const Done& done) {
  if (done()) return;
  const Clock::time_point start = Clock::now();
  Clock::time_point moved = start, checked = start;
  std::optional<Stall> stall;
  double next_check = 0;
  int suspicions = 0;
  while (true) {
    const bool busy = ucx_.ucp_worker_progress(worker_) > 0;
    if (done()) return;
    const Clock::time_point now = Clock::now();
    if (busy) {
      moved = now;
    } else if (now - moved < kSpinTime) {
      sched_yield();
    } else {
      Sleep();
    }
    if (now - checked < kPollInterval) continue;
    if (!stall || moved > checked) {
      stall.emplace(wait);
      next_check = suspicions = 0;
    }
    checked = now;
    const double seconds = stall->Tick();
    const Latecomers late = Awaited(peer);
    if (auto failure = group_.supervisor->FindFailure(group_, kLossGraceSeconds)) Stop(*failure);
    if (!is_reached_[peer] && seconds > kConnectSeconds) StopIfOutOfDescriptors();
    if (wait.expired()) Stop(wait.Timeout(group_.own_name(), late));
    if (SecondsSince(start) > kCancelGraceSeconds && wait.cancelled())
      Stop(group_.CancelledInTransfer());
    if (seconds >= std::max(next_check, group_.supervisor->patience().heartbeat_seconds))
      CheckLinks(late.text, seconds, next_check, suspicions);
  }
}

// The peer may only be passing on what a third rank has not sent, so it is blamed only if there is
// none.
Latecomers Network::Awaited(int peer) const {
  if (peer == group_.rank) return {};
  return group_.size() == 2 ? group_.NameLatecomers({peer}) : Latecomers{group_.members[peer].name};
}

void Network::Sleep() {
  if (ucx_.ucp_worker_arm(worker_) != UCS_OK) return;
  pollfd watch{events_, POLLIN, 0};
  poll(&watch, 1, kPollInterval.count());
}

// Heartbeats test only the links to rank 0's control port. If all ranks have come to the call, and
// each that is still in it has long been waiting, some other link is cut.
void Network::CheckLinks(const std::string& late, double stalled_seconds, double& next_check,
                         int& suspicions) {
  const double limit = group_.supervisor->patience().heartbeat_seconds;
  const uint64_t call = group_.progress->finished() + 1;
  const std::vector<Position> positions = group_.supervisor->Locate(group_);
  // A rank that left after this call no longer answers.
  const bool all_known =
      static_cast<int>(positions.size()) == group_.size() || group_.supervisor->WillEnd(group_);
  double shortest = all_known && !positions.empty() ? limit : 0;
  for (const Position& each : positions) {
    if (each.finished < call) shortest = std::min(shortest, each.stalled_seconds);
  }
  next_check = stalled_seconds + std::max(limit - shortest, kRecheckSeconds);
  // Once could be chance: the data may have come while this rank was asking.
  suspicions = shortest < limit ? 0 : suspicions + 1;
  if (suspicions < 2) return;
  Stop(Error(ErrorKind::kPeerFailed, Cause::kSilent, std::nullopt,
             Concat("the link from ", late, " to ", group_.own_name(), " has been silent for ",
                    static_cast<int>(stalled_seconds),
                    " s, though every rank has made the call. A link is cut, or a firewall blocks "
                    "UCX's ports; see UCX_NET_DEVICES and UCX_TCP_PORT_RANGE.")));
}

// Whether a connection broke because a rank ended the group after this call.
bool Network::IsOrderlyEnd() const {
  for (const Wait cause(kCauseSeconds); !cause.expired(); std::this_thread::sleep_for(kGlance)) {
    if (group_.supervisor->FindFailure(group_, 0)) return false;
    if (group_.supervisor->WillEnd(group_)) return true;
  }
  return false;
}

// UCX connects two ranks on first use. If it cannot accept the connection, it only stops listening.
void Network::StopIfOutOfDescriptors() {
  if (HasFreeDescriptors(kDescriptorsToConnect) || group_.supervisor->FindFailure(group_, 0))
    return;
  Stop(group_.OwnFault(ErrorKind::kSystem,
                       "cannot connect to its peers over UCX: ", ErrnoText(EMFILE)));
}

void Network::FailOnLink(int peer, int status) {
  if (!is_reached_[peer]) StopIfOutOfDescriptors();
  for (const Wait cause(kCauseSeconds); !cause.expired(); std::this_thread::sleep_for(kGlance)) {
    if (auto failure = group_.supervisor->FindFailure(group_, 0)) Stop(*failure);
  }
  Stop(Error(ErrorKind::kPeerFailed, Cause::kSystem, std::nullopt,
             Concat(group_.own_name(), " cannot reach ", group_.members[peer].name,
                    " over UCX: ", ucx_.ucs_status_string(static_cast<ucs_status_t>(status)),
                    ". Check the link, any firewall, and UCX_NET_DEVICES.",
                    is_reached_[peer] ? "" : BlameSettings())));
}

// The peers hear the cause before they see their connections break.
void Network::Stop(const Error& error) {
  group_.supervisor->Abort(group_, error);
  failure_ = error;
  Shutdown();
  throw error;
}

// UCX cannot cancel a send. Only closing its endpoint, and at last the worker, frees the buffer.
void Network::Shutdown() {
  if (!worker_) return;
  std::vector<void*> requests;
  for (const auto& [_, transfer] : std::exchange(transfers_, {})) {
    if (transfer.receiving) ucx_.ucp_request_cancel(worker_, transfer.request);
    requests.push_back(transfer.request);
  }
  ucp_request_param_t force{};
  force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  force.flags = UCP_EP_CLOSE_FLAG_FORCE;
  for (ucp_ep* endpoint : endpoints_) {
    void* request = endpoint ? ucx_.ucp_ep_close_nbx(endpoint, &force) : nullptr;
    if (UCS_PTR_IS_PTR(request)) requests.push_back(request);
  }
  const Wait limit(kShutdownSeconds);
  for (void* request : requests) {
    while (ucx_.ucp_request_check_status(request) == UCS_INPROGRESS && !limit.expired())
      ucx_.ucp_worker_progress(worker_);
    ucx_.ucp_request_free(request);
  }
  // Messages that no one read are no news after a fault, but UCX would warn of each.
  ucp_tag_recv_info_t found;
  while (ucp_tag_message_h message = ucx_.ucp_tag_probe_nb(worker_, 0, 0, 1, &found)) {
    void* request = ucx_.ucp_tag_msg_recv_nbx(worker_, nullptr, 0, message, &kPlain);
    if (UCS_PTR_IS_PTR(request)) ucx_.ucp_request_free(request);
  }
  ucx_.ucp_worker_destroy(std::exchange(worker_, nullptr));
}

}  // namespace collective::ucx
