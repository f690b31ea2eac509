#pragma once

#include <poll.h>

#include <string>
#include <utility>

#include "native/core/descriptor.h"
#include "native/core/wait.h"

// Every socket here is non-blocking. Addresses are "host:port" or "[IPv6]:port".
namespace collective::control {

// Says why others could not reach a listener that is bound to `address` alone, as in "is not an
// address of this host". Returns "" if they could. A name that is not known is given a few seconds.
// A name that means loopback here will do only if everyone is `on_one_host`.
std::string WhyListenEverywhere(const std::string& address, bool on_one_host, const Wait& wait);

// Listens on that address alone, or with `everywhere`, on its port of all interfaces.
Descriptor Listen(const std::string& address, bool everywhere = false);

// Accepts one connection. The result is invalid if none is waiting. Like Connect, it throws if
// there is no descriptor for it.
Descriptor Accept(const Descriptor& listener);

// Tries once to connect. On failure the result is invalid and `why_not` says why.
Descriptor Connect(const std::string& address, const Wait& wait, std::string& why_not);

std::pair<Descriptor, Descriptor> ConnectedPair();

struct Interface {
  std::string name = "lo";  // Empty if none has the address.
  bool loopback = true;
  bool ipv6 = false;
};

// The IP address of this end of a socket, as 4 or 16 bytes.
std::string OwnIp(const Descriptor& socket);

bool IsLoopback(std::string_view ip);

// Returns the network interface of this host that has the IP address.
Interface FindInterface(std::string_view ip);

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
