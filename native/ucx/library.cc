#include "native/ucx/library.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "native/core/loader.h"
#include "native/core/process.h"
#include "native/ucx/installation.h"

namespace collective::ucx {
namespace {

constexpr char kRemedy[] = "Install it with: pip install libucx-cu12";

// UCX reads some settings only from the environment, as it loads. The user's own stand.
class WhileLoading {
 public:
  void Set(const char* name, const char* value) {
    if (!std::getenv(name) && setenv(name, value, 0) == 0) names_.push_back(name);
  }
  ~WhileLoading() {
    for (const char* name : names_) unsetenv(name);
  }

 private:
  std::vector<const char*> names_;
};

constexpr char kSystemFile[] = "libucp.so.0";
std::atomic<VersionProbe> version_probe = nullptr;

bool IsSupported(unsigned major, unsigned minor) {
  return major == 1 && minor >= kOldestMinorVersion;
}

// Warns if so.
bool IsSystemTooOld() {
  const VersionProbe probe = version_probe;
  const std::string version = probe ? probe(kSystemFile) : "";
  unsigned major, minor;
  if (std::sscanf(version.c_str(), "%u.%u", &major, &minor) != 2 || IsSupported(major, minor))
    return false;
  Warn(Concat("the system's UCX is version ", version, ", which is too old: 1.",
              kOldestMinorVersion,
              " or later is needed. The one from pip's libucx-cu12 is used instead."));
  return true;
}

Library Load() {
  // The wheel has no modules for RDMA, so with such hardware the system's UCX comes first.
  const std::vector<std::string> wheels = FindInPackages({"libucx/lib/libucp.so.0"});
  const bool has_choice = !wheels.empty() && Environment("COLLECTIVE_UCX_LIBRARY").empty();
  const bool rdma = !FindRdmaPorts().empty() && !(has_choice && IsSystemTooOld());
  std::vector<std::string> candidates = wheels;
  candidates.insert(rdma ? candidates.begin() : candidates.end(), kSystemFile);

  WhileLoading settings;
  settings.Set("UCX_DEBUG_SIGNO", "0");  // Else a hang-up would no longer end the process.
  settings.Set("UCX_ERROR_SIGNALS", "");
  settings.Set("UCX_MODULES", "^cuda,rocm,ze");  // It only ever sees host memory.
  settings.Set("UCX_VFS_ENABLE", "n");
  settings.Set("UCX_LOG_FILE", "stderr");
  if (!rdma) {  // These patch libc's code under running threads, and only RDMA gains from it.
    settings.Set("UCX_MEM_EVENTS", "n");
    settings.Set("UCX_MEM_MMAP_HOOK_MODE", "none");
  }
  LoadedLibrary file("UCX", "COLLECTIVE_UCX_LIBRARY", candidates, kRemedy);
  Library library{};
#define COLLECTIVE_RESOLVE(name) file.Resolve(#name, library.name);
  COLLECTIVE_UCX_FUNCTIONS(COLLECTIVE_RESOLVE)
  unsigned major, minor, patch;
  library.ucp_get_version(&major, &minor, &patch);
  library.version = Concat(major, ".", minor, ".", patch);
  library.minor_version = minor;
  library.path = file.path();
  library.from_wheel = std::count(wheels.begin(), wheels.end(), library.path) > 0;
  if (!IsSupported(major, minor)) {
    Fail(ErrorKind::kSystem, "found UCX ", library.version, " in ", library.path, ", but needs 1.",
         kOldestMinorVersion, " or later. ", kRemedy, ", and name it in COLLECTIVE_UCX_LIBRARY.");
  }
  return library;
}

}  // namespace

const Library& Ucx() { return LoadOnce(Load); }

void Library::Check(ucs_status_t status, const std::string& action) const {
  if (status == UCS_OK) return;
  const bool no_way = status == UCS_ERR_NO_DEVICE || status == UCS_ERR_UNREACHABLE ||
                      status == UCS_ERR_INVALID_PARAM || status == UCS_ERR_NO_ELEM;
  const std::string blame = no_way ? BlameSettings() : "";
  Fail(ErrorKind::kSystem, "cannot ", action, ": ", ucs_status_string(status),
       blame.empty() ? "" : ".", blame);
}

std::string BlameSettings() {
  std::string text;
  if (const std::string tls = Environment("UCX_TLS"); !tls.empty()) {
    text += Concat(" UCX_TLS is '", tls,
                   "', which must leave UCX a transport between hosts: ", "unset it, or add tcp.");
  }
  if (const std::string devices = Environment("UCX_NET_DEVICES"); !devices.empty())
    text += Concat(" UCX_NET_DEVICES is '", devices, "', which must name a device of this host.");
  return text;
}

void SetVersionProbe(VersionProbe probe) { version_probe = probe; }

std::string DescribeLibrary() { return Concat(Ucx().version, " at ", Ucx().path); }

std::vector<std::string> FindRdmaPorts() {
  using Folder = std::filesystem::directory_iterator;
  std::vector<std::string> ports;
  std::error_code absent;
  for (const auto& device : Folder("/sys/class/infiniband", absent)) {
    for (const auto& port : Folder(device.path() / "ports", absent)) {
      std::string code, state;  // As in "4: ACTIVE".
      std::ifstream(port.path() / "state") >> code >> state;
      if (state == "ACTIVE")
        ports.push_back(device.path().filename().string() + ":" + port.path().filename().string());
    }
  }
  return ports;
}

}  // namespace collective::ucx
