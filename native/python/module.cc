#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "native/control/session.h"
#include "native/core/failure_report.h"
#include "native/core/live_ranks.h"
#include "native/core/loader.h"
#include "native/job.h"
#include "native/nccl/gpu.h"
#include "native/python/communicator.h"
#include "native/python/device_array.h"
#include "native/python/errors.h"
#include "native/python/exit_hooks.h"
#include "native/python/queue.h"
#include "native/ucx/installation.h"

namespace collective::python {
namespace {

namespace py = pybind11;
using namespace py::literals;

std::string Sign(const std::string& token, const std::string& message) {
  const WithGil acquire;
  const py::object digest = py::module_::import("hmac").attr("digest");
  return digest(py::bytes(token), py::bytes(message), "sha256").cast<std::string>();
}

bool IsTrue(const py::object& predicate) {
  if (predicate.is_none()) return false;
  const WithGil acquire;
  return py::bool_(predicate());
}

std::unique_ptr<Job> StartJob(int rank, int num_workers, const std::string& address,
                              const std::string& name, const std::string& token,
                              double startup_timeout, double heartbeat_timeout,
                              double warning_interval, const py::object& abandon,
                              const std::vector<std::string>& other_addresses, bool on_one_host) {
  JobConfig config{rank, num_workers, address, name, startup_timeout};
  config.other_addresses = other_addresses;
  config.on_one_host = on_one_host;
  config.patience = {heartbeat_timeout, warning_interval};
  if (!token.empty()) {
    py::module_::import("hmac");  // Here, where a failure can be raised.
    config.sign = [token](const std::string& message) { return Sign(token, message); };
  }
  LeaveJobsOnUncaughtException();
  std::unique_ptr<Job> job;
  RunInterruptibly([&](const auto& cancelled) {
    job = std::make_unique<Job>(config, [&] { return cancelled() || IsTrue(abandon); });
  });
  return job;
}

std::vector<py::bytes> ExchangeInJob(Job& job, const py::bytes& data) {
  const std::string own = data;
  std::vector<std::string> all;
  RunInterruptibly([&](const auto& cancelled) { all = job.Exchange(own, cancelled); });
  return {all.begin(), all.end()};
}

std::vector<std::shared_ptr<Communicator>> Connect(Job& job,
                                                   const std::vector<std::string>& devices,
                                                   const std::string& transport, double timeout) {
  std::vector<std::shared_ptr<Communicator>> communicators;
  RunInterruptibly([&](const auto& cancelled) {
    for (auto& each : job.Connect({devices, transport, timeout}, cancelled)) {
      communicators.push_back(std::move(each));
    }
  });
  return communicators;
}

std::string WhyListenEverywhere(const std::string& address, bool on_one_host, double seconds) {
  std::string why;
  RunInterruptibly([&](const auto& cancelled) {
    why = control::WhyListenEverywhere(address, on_one_host, Wait(seconds, cancelled));
  });
  return why;
}

std::string ProbeUcxVersion(const std::string& file) {
  constexpr char kScript[] =
      "import ctypes, sys\n"
      "version = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint()\n"
      "ctypes.CDLL(sys.argv[1]).ucp_get_version(*map(ctypes.byref, version))\n"
      "print(*(part.value for part in version), sep='.', end='')";
  const WithGil acquire;
  try {
    const py::object python = py::module_::import("sys").attr("executable");
    const py::object run = py::module_::import("subprocess").attr("run");
    const py::tuple command = py::make_tuple(python, "-I", "-S", "-c", kScript, file);
    return run(command, "capture_output"_a = true, "timeout"_a = 60)
        .attr("stdout")
        .cast<std::string>();
  } catch (const py::error_already_set& error) {
    Fail(ErrorKind::kSystem, "cannot find the version of ", file, " (", error.what(),
         "). Name the UCX to use in COLLECTIVE_UCX_LIBRARY.");
  }
}

// What a job of this worker alone would choose, and why.
std::pair<std::string, std::string> ChooseAlone(const std::vector<std::string>& devices,
                                                const std::string& transport) {
  const TransportChoice choice = ChooseTransport({Offer::Make("", 0, transport, devices)});
  return {choice.transport, ValidUtf8(choice.reason)};
}

}  // namespace

PYBIND11_MODULE(native, module) {
  module.doc() = "Collectives on NumPy and DLPack buffers. It does not import TensorFlow.";
  BindErrors(module);
  BindExitHooks(module);
  BindDeviceArray(module);
  BindCommunicator(module);
  BindQueue(module);
  const py::object encode = py::module_::import("os").attr("fsencode");
  std::vector<std::string> folders;
  for (py::handle folder : py::module_::import("sys").attr("path")) {
    if (py::isinstance<py::str>(folder)) folders.push_back(encode(folder).cast<std::string>());
  }
  SetPackageFolders(std::move(folders));
  module.def("_find_nccl",
             [] { return std::pair(nccl::Nccl().path, nccl::VersionText(nccl::Nccl().version)); });
  module.def("_find_cuda", [] { return nccl::Cuda().path; });
  ucx::SetVersionProbe(ProbeUcxVersion);
  module.def("_find_ucx", ucx::DescribeLibrary, py::call_guard<WithoutGil>());
  module.def("_why_listen_everywhere", WhyListenEverywhere, "address"_a, "on_one_host"_a,
             "seconds"_a);
  module.def("_set_live_ranks", SetLiveRanks, "ranks"_a);
  module.def("_take_compiled_failures", TakeCompiledFailures);
  const auto without_gil = py::call_guard<WithoutGil>();
  module.def("_start_timeline", control::Session::StartTimeline, "path"_a, without_gil);
  module.def("_stop_timeline", control::Session::StopTimeline, without_gil);
  module.def("_bus_id", nccl::BusId, "gpu"_a);
  module.def("_choose_transport", ChooseAlone, "devices"_a, "transport"_a);

  py::class_<Job>(module, "Job", "One worker's place in a job. It waits for all the workers.")
      .def(py::init(&StartJob), "rank"_a = 0, "num_workers"_a = 1, "address"_a = "", py::kw_only(),
           "name"_a = "", "token"_a = "", "startup_timeout"_a = JobConfig().startup_seconds,
           "heartbeat_timeout"_a = Patience().heartbeat_seconds,
           "warning_interval"_a = Patience().warning_seconds, "_abandon"_a = py::none(),
           "_other_addresses"_a = std::vector<std::string>(), "_on_one_host"_a = false)
      .def_property_readonly("rank", &Job::rank)
      .def_property_readonly("num_workers", &Job::num_workers)
      .def_property_readonly("local_rank", &Job::local_rank)
      .def_property_readonly("_hosts", &Job::hosts)
      .def_property_readonly("transport_reason",
                             [](const Job& job) { return ValidUtf8(job.choice().reason); })
      .def("exchange", ExchangeInJob, "data"_a)
      .def("connect", Connect, "devices"_a = GroupConfig().devices, py::kw_only(),
           "transport"_a = "auto", "timeout"_a = kDefaultTimeoutSeconds);
}

}  // namespace collective::python
