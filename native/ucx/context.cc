#include "native/ucx/context.h"

#include <map>
#include <mutex>

#include "native/core/process.h"
#include "native/ucx/installation.h"

namespace collective::ucx {
namespace {

using Settings = std::map<std::string, std::string>;

// UCX listens on every device that it may use, so it gets only the job's own.
std::string ChooseDevices(const control::Interface& interface) {
  if (interface.name.empty()) return "all";
  std::string devices = interface.name;
  if (interface.loopback) return devices;
  for (const std::string& port : FindRdmaPorts()) devices += "," + port;
  if (devices != interface.name && Ucx().from_wheel) {
    Warn("this host has RDMA ports, but the UCX in " + Ucx().path +
         " can only use TCP. Install the system's UCX, or name one in COLLECTIVE_UCX_LIBRARY.");
    return interface.name;
  }
  return devices;
}

Settings ChooseSettings(const control::Interface& interface) {
  Settings settings{
      {"NET_DEVICES", ChooseDevices(interface)},
      {"TLS", "^sm,self"},   // Ranks that can share memory already do, with a check for space.
      {"TCP_CONN_NB", "y"},  // A blocking connect would outlast every deadline.
      {"KEEPALIVE_INTERVAL", "inf"},  // There are heartbeats, and its own would pass for data.
      // Flushing an endpoint waits for an answer from the peer, which may have finished the call.
      {"FLUSH_WORKER_EPS", "n"},
      {"TCP_BRIDGE_ENABLE", "y"},
      {"TCP_TX_SEG_SIZE", "256K"},
      {"TCP_RX_SEG_SIZE", "256K"},
  };
  if (interface.ipv6) settings["TCP_AF_PRIO"] = "inet6,inet";
  // What the user has set stands.
  for (auto entry = settings.begin(); entry != settings.end();) {
    const bool given = !Environment(("UCX_" + entry->first).c_str()).empty();
    entry = given ? settings.erase(entry) : std::next(entry);
  }
  return settings;
}

ucp_context_h MakeContext(const Settings& settings) {
  const Library& ucx = Ucx();
  ucp_config_t* config;
  ucx.Check(ucx.ucp_config_read(nullptr, nullptr, &config), "read the UCX_ variables");
  const std::shared_ptr<ucp_config_t> release(config, ucx.ucp_config_release);
  for (const auto& [name, value] : settings) {
    // Older versions take a transport's settings without its prefix. That on bridges came in 1.16.
    const bool bare = ucx.minor_version < 17 && name.rfind("TCP_", 0) == 0;
    if (ucx.minor_version < 16 && name == "TCP_BRIDGE_ENABLE") continue;
    const char* key = name.c_str() + (bare ? 4 : 0);
    ucx.Check(ucx.ucp_config_modify(config, key, value.c_str()), "set UCX_" + name);
  }

  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED |
                      UCP_PARAM_FIELD_TAG_SENDER_MASK;
  params.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  params.mt_workers_shared = 1;
  params.tag_sender_mask = UINT32_MAX;
  ucp_context_h context;
  ucx.Check(ucx.ucp_init_version(1, kOldestMinorVersion, &params, config, &context), "start UCX");
  return context;
}

}  // namespace

ucp_context_h ContextFor(const control::Interface& interface) {
  static auto* mutex = new std::mutex;
  static auto* contexts = new std::map<std::pair<std::string, bool>, ucp_context_h>;
  const std::lock_guard lock(*mutex);
  ucp_context_h& context = (*contexts)[{interface.name, interface.ipv6}];
  if (!context) context = MakeContext(ChooseSettings(interface));
  return context;
}

}  // namespace collective::ucx
