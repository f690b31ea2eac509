#pragma once

#include <dlfcn.h>

#include "native/nccl/gpu.h"
#include "tests/native/ranks.h"

// For the tests that are particular to NCCL.
namespace collective::testing {

inline const Backend& Gpus() {
  static const Backend backend = FindBackend("nccl_threads");
  backend.require();
  return backend;
}

template <typename Signature>
Signature* FromSimulator(const char* name) {
  Gpus();
  void* function = dlsym(dlopen(nccl::Nccl().path.c_str(), RTLD_NOW), name);
  if (!function) Skip("it needs the simulator");
  return reinterpret_cast<Signature*>(function);
}

// Changes one of the simulator's settings for a while.
class Simulated {
 public:
  Simulated(const char* name, const char* value) : name_(name) { set_(name, value); }
  ~Simulated() { set_(name_, ""); }

 private:
  using Set = void(const char*, const char*);
  Set* const set_ = FromSimulator<Set>("simulator_set");
  const char* const name_;
};

inline std::vector<std::unique_ptr<Communicator>> ConnectTwo(double startup_seconds = 60) {
  return Job({0, 1, "", "", startup_seconds})
      .Connect({{Gpus().device(0), Gpus().device(1)}, "auto"});
}

inline void WithFault(const char* name, const std::function<void(Rank&)>& body) {
  auto comms = ConnectTwo();
  const Simulated fault("FAULT", name);
  InThreads(2, [&](int rank) {
    Rank self{std::move(comms[rank]), Gpus().memory(rank), rank, 2};
    body(self);
  });
}

inline void SumOnes(Rank& self, Communicator& comm, double timeout_seconds = 0) {
  const Operand tensor = self.InPlace(std::vector<int32_t>(100, 1));
  CallOptions options = self.memory->Options(comm);
  options.timeout_seconds = timeout_seconds;
  comm.AllReduce(DType::kInt32, {tensor}, ReduceOp::kSum, options);
  EXPECT_EQ(self.Get<int32_t>(tensor.output, 100), std::vector<int32_t>(100, comm.size()));
}

}  // namespace collective::testing
