#pragma once

#include <memory>
#include <vector>

#include "native/core/descriptor.h"
#include "native/job.h"
#include "tests/native/expectations.h"

// Threads as ranks, on any transport.
namespace collective::testing {

// The memory that a transport works on. It belongs to one rank, and frees all when destroyed.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Write(void* to, const void* from, size_t bytes) = 0;
  virtual void Read(void* to, const void* from, size_t bytes) = 0;
  // For a call on what has been written so far.
  virtual CallOptions Options(Communicator&) { return {}; }
};

struct Backend {
  std::string name;  // With no hyphen, which GoogleTest's filters take for "except".
  std::string transport;
  bool one_process;  // Else each rank is a worker, with a connection to the coordinator.
  std::function<std::string(int rank)> device;
  std::function<std::unique_ptr<Memory>(int rank)> memory;
  std::function<void(JobConfig&)> adjust = [](JobConfig&) {};
  std::function<void()> require = [] {};  // Skips the test if the backend cannot run.
};

std::vector<Backend> AllBackends();
Backend FindBackend(const std::string& name);

struct Rank {
  std::unique_ptr<Communicator> comm;
  std::unique_ptr<Memory> memory;
  int rank;
  int size;
  bool handshakes_over_ucx = false;

  template <typename T>
  void* Put(const std::vector<T>& values) {
    void* data = memory->Allocate(values.size() * sizeof(T));
    memory->Write(data, values.data(), values.size() * sizeof(T));
    return data;
  }

  template <typename T>
  std::vector<T> Get(const void* data, size_t count) {
    std::vector<T> values(count);
    memory->Read(values.data(), data, count * sizeof(T));
    return values;
  }

  // An operand whose result overwrites it.
  template <typename T>
  Operand InPlace(const std::vector<T>& values) {
    void* data = Put(values);
    return {data, data, {static_cast<int64_t>(values.size())}};
  }

  // Records the output in `result`.
  Allocator Into(Operand& result, DType dtype) {
    return [this, &result, dtype](const Shape& shape) {
      result.shape = shape;
      return result.output = memory->Allocate(CountElements(shape) * SizeOf(dtype));
    };
  }

  CallOptions Options() { return memory->Options(*comm); }
};

void InThreads(int count, const std::function<void(int)>& body);
void RunRanks(const Backend& backend, int size, const std::function<void(Rank&)>& body);
// Runs four ranks, as two workers with two devices each.
void RunPairs(const Backend& backend, const std::function<void(Rank&)>& body);

// For the macros below. Register adds the test "suite.name/suffix".
struct TestName {
  const char *suite, *name, *file;
  int line;
};
bool Register(const TestName& test, const std::string& suffix, std::function<void()> body);
bool RegisterRanks(const TestName& test, void (*body)(Rank&), std::vector<int> sizes);
bool RegisterPairs(const TestName& test, void (*body)(Rank&));

// A loopback address that is kept free while this lives.
struct ReservedAddress {
  ReservedAddress();
  Descriptor holder;
  std::string text;
};

}  // namespace collective::testing

// The body runs on each rank, for each backend and each group size listed.
#define RANK_TEST(suite, name, ...)                                            \
  void name(Rank&);                                                            \
  const bool name##_registered =                                               \
      RegisterRanks({#suite, #name, __FILE__, __LINE__}, name, {__VA_ARGS__}); \
  void name(Rank& self)

// The body runs on each rank of RunPairs, for each backend that has several workers.
#define PAIRS_TEST(suite, name)                                                            \
  void name(Rank&);                                                                        \
  const bool name##_registered = RegisterPairs({#suite, #name, __FILE__, __LINE__}, name); \
  void name(Rank& self)
