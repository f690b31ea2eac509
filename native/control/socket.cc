#include "native/control/socket.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cstring>
#include <memory>
#include <thread>

#include "native/control/fork_guard.h"
#include "native/core/error.h"

namespace collective::control {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
// After this long, a host's next address gets its turn.
constexpr double kConnectSeconds = 5;
// A host that has just started may take this long to learn its own name.
constexpr double kNameSeconds = 5;

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

std::pair<std::string, std::string> SplitHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  const bool numeric = !port.empty() && port.size() <= 5 &&
                       port.find_first_not_of("0123456789") == std::string::npos;
  if (host.empty() || !numeric || std::stoi(port) < 1 || std::stoi(port) > 65535) {
    Fail(ErrorKind::kInvalid, "'", address, "' is not an address of the form host:port");
  }
  if (host.front() == '[' && host.back() == ']') host = host.substr(1, host.size() - 2);
  return {host, port};
}

Addresses Resolve(const std::string& address, std::string& why_not) {
  const auto [host, port] = SplitHostAndPort(address);
  addrinfo hints{}, *found = nullptr;
  hints.ai_socktype = SOCK_STREAM;
  if (const int code = getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    // The resolver takes files that it cannot open for empty ones.
    if (!HasFreeDescriptors(1))
      Fail(ErrorKind::kSystem, "cannot look up ", host, ": ", ErrnoText(EMFILE));
    why_not = gai_strerror(code);
  }
  return Addresses(found, freeaddrinfo);
}

void Enable(const Descriptor& socket, int level, int option, int on = 1) {
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

// Connecting to an unused local port can pick that same port as the source, and succeed.
bool IsConnectedToItself(const Descriptor& socket) {
  sockaddr_storage own{}, peer{};
  socklen_t length = sizeof own;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &length);
  getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &length);
  return std::memcmp(&own, &peer, length) == 0;
}

// Returns an errno value, or 0.
int AwaitConnection(const Descriptor& socket, const Wait& wait) {
  const Wait attempt(kConnectSeconds);
  for (pollfd watch{socket.get(), POLLOUT, 0}; poll(&watch, 1, kPollInterval.count()) <= 0;) {
    if (attempt.expired() || wait.expired() || wait.cancelled()) return ETIMEDOUT;
  }
  int code = 0;
  socklen_t length = sizeof code;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &length);
  return code == 0 && IsConnectedToItself(socket) ? ECONNREFUSED : code;
}

// The address without its port. An IPv4 address is the same however it is written.
std::string_view HostBytes(const sockaddr* address) {
  if (address && address->sa_family == AF_INET)
    return {reinterpret_cast<const char*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr),
            4};
  if (!address || address->sa_family != AF_INET6) return {};
  const in6_addr& host = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  return std::string_view(reinterpret_cast<const char*>(&host), 16)
      .substr(IN6_IS_ADDR_V4MAPPED(&host) ? 12 : 0);
}

// Whether whoever wrote this host meant loopback, unlike one who wrote the machine's name.
bool SpellsLoopback(const std::string& host) {
  in6_addr number;
  return inet_pton(AF_INET, host.c_str(), &number) == 1 || host.find(':') != std::string::npos ||
         host.rfind("localhost", 0) == 0 || host == "ip6-localhost" || host == "ip6-loopback";
}

bool IsWildcard(std::string_view ip) { return ip.find_first_not_of('\0') == ip.npos; }

}  // namespace

std::string WhyListenEverywhere(const std::string& address, bool on_one_host, const Wait& wait) {
  std::string why_not;
  Addresses found = Resolve(address, why_not);
  for (const Wait grace(std::min(kNameSeconds, wait.seconds() / 2)); !found && !grace.expired();
       found = Resolve(address, why_not)) {
    if (wait.cancelled()) Fail(ErrorKind::kCancelled, "the start-up was cancelled");
    std::this_thread::sleep_for(10 * kPollInterval);
  }
  if (!found) return Concat("is a name that this host cannot look up (", why_not, ")");
  for (const addrinfo* entry = found.get(); entry; entry = entry->ai_next) {
    const std::string_view ip = HostBytes(entry->ai_addr);
    if (IsLoopback(ip) && !on_one_host && !SpellsLoopback(SplitHostAndPort(address).first))
      return "means loopback on this host";
    if (IsWildcard(ip) || !FindInterface(ip).name.empty()) return "";
  }
  return "is not an address of this host";
}

Descriptor Listen(const std::string& address, bool everywhere) {
  std::string why_not;
  const auto try_at = [&](const std::string& where) {
    const Addresses found = Resolve(where, why_not);
    for (const addrinfo* entry = found.get(); entry; entry = entry->ai_next) {
      Descriptor listener(socket(entry->ai_family, SOCK_STREAM | kFlags, 0));
      if (listener) Enable(listener, SOL_SOCKET, SO_REUSEADDR);
      if (listener && everywhere) Enable(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (listener && bind(listener.get(), entry->ai_addr, entry->ai_addrlen) == 0 &&
          listen(listener.get(), SOMAXCONN) == 0) {
        return listener;
      }
      const bool taken = errno == EADDRINUSE;
      why_not = ErrnoText();
      // The other workers would reach whoever has it.
      if (taken) Fail(ErrorKind::kSystem, "rank 0 cannot listen on ", address, ": ", why_not);
    }
    return Descriptor();
  };
  const std::string port = SplitHostAndPort(address).second;
  Descriptor listener = try_at(everywhere ? "[::]:" + port : address);
  if (!listener && everywhere) listener = try_at("0.0.0.0:" + port);  // The host has no IPv6.
  if (!listener) Fail(ErrorKind::kSystem, "rank 0 cannot listen on ", address, ": ", why_not);
  return listener;
}

Descriptor Accept(const Descriptor& listener) {
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, kFlags));
  if (!socket && IsOutOfDescriptors())
    Fail(ErrorKind::kSystem, "cannot accept all the workers' connections: ", ErrnoText());
  if (socket) Enable(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

Descriptor Connect(const std::string& address, const Wait& wait, std::string& why_not) {
  const Addresses found = Resolve(address, why_not);
  for (const addrinfo* entry = found.get(); entry; entry = entry->ai_next) {
    Descriptor connection(socket(entry->ai_family, SOCK_STREAM | kFlags, 0));
    if (!connection && IsOutOfDescriptors())
      Fail(ErrorKind::kSystem, "cannot connect to ", address, ": ", ErrnoText());
    const ForkGuard guard(connection);
    Enable(connection, IPPROTO_TCP, TCP_NODELAY);
    Enable(connection, SOL_SOCKET, SO_REUSEADDR);  // A self-connection must not block the port.
    const bool begun =
        connect(connection.get(), entry->ai_addr, entry->ai_addrlen) == 0 || errno == EINPROGRESS;
    const int code = begun ? AwaitConnection(connection, wait) : errno;
    if (code == 0) return connection;
    why_not = ErrnoText(code);
  }
  return Descriptor();
}

std::pair<Descriptor, Descriptor> ConnectedPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | kFlags, 0, ends) != 0) {
    Fail(ErrorKind::kSystem, "cannot make a socket pair: ", ErrnoText());
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string OwnIp(const Descriptor& socket) {
  sockaddr_storage own{};
  socklen_t length = sizeof own;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own), &length);
  return std::string(HostBytes(reinterpret_cast<sockaddr*>(&own)));
}

bool IsLoopback(std::string_view ip) {
  return ip.size() == 16 ? ip == std::string(15, 0) + '\1' : ip.substr(0, 1) == "\x7f";
}

Interface FindInterface(std::string_view ip) {
  const bool ipv6 = ip.size() == 16, loopback = IsLoopback(ip);
  Interface found{loopback ? "lo" : "", loopback, ipv6};
  ifaddrs* all = nullptr;
  if (loopback) return found;
  if (getifaddrs(&all) != 0) {
    if (!IsOutOfDescriptors()) return found;
    Fail(ErrorKind::kSystem, "cannot list the network interfaces: ", ErrnoText());
  }
  for (const ifaddrs* entry = all; entry; entry = entry->ifa_next) {
    const std::string name = entry->ifa_name;  // A second address has a label, as in "eth0:1".
    if (HostBytes(entry->ifa_addr) == ip) found.name = name.substr(0, name.find(':'));
  }
  freeifaddrs(all);
  return found;
}

Doorbell::Doorbell() : descriptor_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!descriptor_) Fail(ErrorKind::kSystem, "cannot make an eventfd: ", ErrnoText());
}

void Doorbell::Ring() const { eventfd_write(descriptor_.get(), 1); }

void Doorbell::Silence() const {
  eventfd_t count;
  eventfd_read(descriptor_.get(), &count);
}

}  // namespace collective::control
