#include "tests/native/ranks.h"

#include <netinet/in.h>

#include <thread>

namespace collective::testing {
namespace {

constexpr double kTimeoutSeconds = 60;

void RunRank(const Backend& backend, std::unique_ptr<Communicator> comm,
             const std::function<void(Rank&)>& body) {
  const int rank = comm->rank(), size = comm->size();
  Rank self{std::move(comm), backend.memory(rank), rank, size};
  self.handshakes_over_ucx = backend.transport == "ucx" || backend.name == "nccl_hosts";
  body(self);
}

}  // namespace

ReservedAddress::ReservedAddress() : holder(socket(AF_INET, SOCK_STREAM, 0)) {
  const int on = 1;
  setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t length = sizeof address;
  EXPECT_EQ(bind(holder.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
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
        ADD_FAILURE() << "thread " << index << " threw: " << error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void RunRanks(const Backend& backend, int size, const std::function<void(Rank&)>& body) {
  backend.require();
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
    RunRank(backend, std::move(comms[rank]), body);
  });
}

void RunPairs(const Backend& backend, const std::function<void(Rank&)>& body) {
  backend.require();
  const ReservedAddress address;
  InThreads(2, [&](int worker) {
    JobConfig config{worker, 2, address.text, "test", kTimeoutSeconds};
    backend.adjust(config);
    const std::vector devices{backend.device(2 * worker), backend.device(2 * worker + 1)};
    auto comms = Job(config).Connect({devices, backend.transport, kTimeoutSeconds});
    InThreads(2, [&](int index) { RunRank(backend, std::move(comms[index]), body); });
  });
}

bool Register(const TestName& test, const std::string& suffix, std::function<void()> body) {
  struct Test : ::testing::Test {
    explicit Test(std::function<void()> body) : body(std::move(body)) {}
    void TestBody() override { body(); }
    const std::function<void()> body;
  };
  return ::testing::RegisterTest(test.suite, Concat(test.name, "/", suffix).c_str(), nullptr,
                                 nullptr, test.file, test.line,
                                 [=]() -> ::testing::Test* { return new Test(body); });
}

bool RegisterRanks(const TestName& test, void (*body)(Rank&), std::vector<int> sizes) {
  for (const Backend& backend : AllBackends()) {
    for (int size : sizes)
      Register(test, Concat(backend.name, "/", size), [=] { RunRanks(backend, size, body); });
  }
  return true;
}

bool RegisterPairs(const TestName& test, void (*body)(Rank&)) {
  for (const Backend& backend : AllBackends()) {
    if (!backend.one_process)
      Register(test, backend.name + "/2x2", [=] { RunPairs(backend, body); });
  }
  return true;
}

}  // namespace collective::testing
