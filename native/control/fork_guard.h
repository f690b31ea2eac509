#pragma once

#include "native/core/descriptor.h"

namespace collective::control {

// While it exists, a forked child gets /dev/null in place of a socket. A child such as a data
// loader must not keep a dead worker's connections open, nor its port. End it before the socket is
// closed.
class ForkGuard {
 public:
  explicit ForkGuard(const Descriptor& socket);
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  const int socket_;
};

}  // namespace collective::control
