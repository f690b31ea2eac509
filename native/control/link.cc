#include "native/control/link.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

namespace collective::control {
namespace {

constexpr size_t kPrefix = sizeof(uint32_t);

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Link::Queue(const std::string& frame) {
  unsent_ += Writer().Put<uint32_t>(frame.size()).bytes();
  unsent_ += frame;
  Flush();
}

void Link::Flush() {
  if (unsent_.empty()) return;
  const ssize_t sent = send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  // A broken connection is left for Receive() to report, after what the peer last sent.
  unsent_.erase(0, sent >= 0 ? sent : WouldBlock() ? 0 : unsent_.size());
}

std::optional<std::string> Link::Receive() {
  while (true) {
    if (received_.size() >= kPrefix) {
      const size_t length = Reader(received_).Get<uint32_t>();
      if (length > max_frame_bytes_) Fail(ErrorKind::kSystem, "a peer sent an oversized message");
      if (received_.size() >= kPrefix + length) {
        std::string frame = received_.substr(kPrefix, length);
        received_.erase(0, kPrefix + length);
        return frame;
      }
    }
    char buffer[64 << 10];
    const ssize_t count = recv(socket_.get(), buffer, sizeof buffer, 0);
    if (count <= 0) {
      ended_ = count == 0 || !WouldBlock();
      return std::nullopt;
    }
    received_.append(buffer, count);
    heard_ = true;
  }
}

bool Link::delivered() const {
  int unacknowledged = 0;
  ioctl(socket_.get(), TIOCOUTQ, &unacknowledged);
  return flushed() && unacknowledged == 0;
}

bool Link::has_frame() const {
  return received_.size() >= kPrefix &&
         received_.size() - kPrefix >= Reader(received_).Get<uint32_t>();
}

pollfd Link::Watch() const {
  return {socket_.get(), static_cast<short>(POLLIN | (flushed() ? 0 : POLLOUT)), 0};
}

}  // namespace collective::control
