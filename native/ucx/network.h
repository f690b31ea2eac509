#pragma once

#include <map>
#include <string>
#include <vector>

#include "native/control/socket.h"
#include "native/core/group.h"
#include "native/core/wait.h"

struct ucp_worker;
struct ucp_ep;

namespace collective::ucx {

struct Library;

// How long a call goes on after a worker is lost, in case it had done its part.
inline constexpr double kLossGraceSeconds = 0.3;

// One rank's messages to and from the others of its group. For one thread at a time.
//
// Transfers run in the background until they are awaited. When a method throws, all have ended and
// their buffers are free, and the network is of no more use.
class Network {
 public:
  // Messages between two ranks keep their order within a stream.
  enum class Stream : uint8_t { kHandshake, kInputs, kResults };

  Network(Group group, const control::Interface& interface);
  ~Network() { Shutdown(); }
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  std::string address() const;
  // Sets every rank's address. Connections are made as they are needed.
  void SetAddresses(std::vector<std::string> addresses) { addresses_ = std::move(addresses); }

  // These start a transfer, unless it is empty. `due` is a number by which Await picks transfers.
  void Send(int peer, Stream stream, const void* data, size_t bytes, size_t due = 0);
  void Receive(int peer, Stream stream, void* data, size_t bytes, size_t due = 0);
  // Waits for the transfers that are due by then.
  void Await(const Wait& wait, size_t due = SIZE_MAX);

  // Waits for a message of unknown length, and for all transfers.
  std::string ReceiveAny(int peer, Stream stream, const Wait& wait);

  // Waits for all transfers, and until no peer needs this rank to call UCX again.
  void Flush(const Wait& wait);

 private:
  struct Transfer {
    void* request;
    int peer;
    bool receiving;
  };

  ucp_ep* Endpoint(int peer);
  void Track(void* request, int peer, bool receiving, size_t due);
  template <typename Done>
  void ProgressUntil(const Wait& wait, int peer, const Done& done);
  void Sleep();
  void CheckLinks(const std::string& late, double stalled_seconds, double& next_check,
                  int& suspicions);
  Latecomers Awaited(int peer) const;
  bool IsOrderlyEnd() const;
  void StopIfOutOfDescriptors();
  [[noreturn]] void FailOnLink(int peer, int status);
  [[noreturn]] void Stop(const Error& error);
  void Shutdown();

  const Library& ucx_;
  const Group group_;
  ucp_worker* worker_ = nullptr;
  int events_ = -1;
  std::vector<std::string> addresses_;
  std::vector<ucp_ep*> endpoints_;
  std::vector<bool> is_reached_;  // By rank: whether anything has come from it.
  std::multimap<size_t, Transfer> transfers_;
  std::optional<Error> failure_;
};

}  // namespace collective::ucx
