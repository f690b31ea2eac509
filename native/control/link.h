#pragma once

#include <optional>
#include <string>

#include "native/control/fork_guard.h"
#include "native/control/protocol.h"
#include "native/control/socket.h"
#include "native/core/bytes.h"

namespace collective::control {

// Sends and receives frames over a socket. No method blocks, and none is thread-safe.
class Link {
 public:
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  template <typename... Fields>
  void Send(Message message, const Fields&... fields) {
    Writer frame;
    (frame.Put(message), ..., frame.Put(fields));
    Queue(frame.bytes());
  }

  // The next whole frame, if one has come. Throws if it is too long.
  std::optional<std::string> Receive();

  void Flush();
  // Allows frames of full size, once the peer has proved that it belongs to the job.
  void Trust() { max_frame_bytes_ = kMaxFrameBytes; }
  bool flushed() const { return unsent_.empty(); }
  // Whether the peer's host has all that was sent. To close before that may lose the rest: any
  // message that then comes resets the connection.
  bool delivered() const;
  // The peer is gone, and Receive() has returned all that it sent.
  bool ended() const { return ended_; }
  // Whether Receive() can return a frame that no poll() would announce.
  bool has_frame() const;
  // Whether any bytes have come since the last time. A long frame is no silence.
  bool TakeHeard() { return std::exchange(heard_, false); }
  pollfd Watch() const;
  std::string own_ip() const { return OwnIp(socket_); }

 private:
  void Queue(const std::string& frame);

  Descriptor socket_;
  const ForkGuard guard_{socket_};
  std::string received_;
  std::string unsent_;
  size_t max_frame_bytes_ = kMaxGreetingBytes;
  bool ended_ = false;
  bool heard_ = false;
};

}  // namespace collective::control
