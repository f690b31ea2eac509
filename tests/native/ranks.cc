#include "tests/native/ranks.h"

#include <netinet/in.h>

#include <thread>

namespace collective::testing {

ReservedAddress::ReservedAddress() : holder(socket(AF_INET, SOCK_STREAM, 0)) {
  const int on = 1;
  setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof address;
  EXPECT(bind(holder.get(), reinterpret_cast<sockaddr*>(&address), length) == 0);
  getsockname(holder.get(), reinterpret_cast<sockaddr*>(&address), &length);
  text = Concat("127.0.0.1:", ntohs(address.sin_port));
}

void InThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        ReportFailure("thread", index, error.what());
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void RunRanks(const Backend& backend, int size, const std::function<void(Rank&)>& body) {
  backend.require();
  constexpr double kTimeoutSeconds = 60;
  std::vector<std::string> devices;
  for (int rank = 0; rank < size; ++rank) devices.push_back(backend.device(rank));
  std::vector<std::unique_ptr<Communicator>> comms(size);
  if (backend.one_process) comms = Job({}).Connect({devices, backend.transport, kTimeoutSeconds});

  const ReservedAddress address;
  InThreads(size, [&](int rank) {
    if (!backend.one_process) {
      JobConfig config{rank, size, address.text, "test", kTimeoutSeconds};
      backend.adjust(config);
      comms[rank] =
          std::move(Job(config).Connect({{devices[rank]}, backend.transport, kTimeoutSeconds})[0]);
    }
    Rank self{std::move(comms[rank]), backend.memory(rank), rank, size};
    self.handshakes_over_ucx = backend.transport == "ucx" || backend.name == "nccl-hosts";
    body(self);
  });
}

bool RegisterOnAllBackends(const std::string& name, std::vector<int> sizes, void (*body)(Rank&)) {
  for (const Backend& backend : AllBackends()) {
    for (int size : sizes) {
      Register(Concat(name, "/", backend.name, "/", size), [=] { RunRanks(backend, size, body); });
    }
  }
  return true;
}

}  // namespace collective::testing
