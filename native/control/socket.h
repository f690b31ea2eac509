#pragma once

#include <poll.h>

#include <string>
#include <utility>

#include "native/core/descriptor.h"
#include "native/core/wait.h"

// Every socket here is non-blocking. Addresses are "host:port" or "[IPv6]:port".
namespace collective::control {

// Listens on that address alone. A name that does not resolve yet is retried until `wait` ends.
Descriptor Listen(const std::string& address, const Wait& wait);

// Accepts one connection. The result is invalid if none is waiting. Like Connect, it throws if
// there is no descriptor for it.
Descriptor Accept(const Descriptor& listener);

// Tries once to connect. On failure the result is invalid and `why_not` says why.
Descriptor Connect(const std::string& address, const Wait& wait, std::string& why_not);

std::pair<Descriptor, Descriptor> ConnectedPair();

struct Interface {
  std::string name = "lo";  // Empty for a socket that listens on all.
  bool loopback = true;
  bool ipv6 = false;
};

// Returns the network interface that has the socket's own address.
Interface FindInterface(const Descriptor& socket);

// Lets another thread interrupt a poll().
class Doorbell {
 public:
  Doorbell();
  void Ring() const;
  void Silence() const;
  pollfd Watch() const { return {descriptor_.get(), POLLIN, 0}; }

 private:
  Descriptor descriptor_;
};

}  // namespace collective::control
