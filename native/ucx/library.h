#pragma once

#include <ucp/api/ucp.h>

#include <string>

#define COLLECTIVE_UCX_FUNCTIONS(X) \
  X(ucp_config_read)                \
  X(ucp_config_modify)              \
  X(ucp_config_release)             \
  X(ucp_init_version)               \
  X(ucp_worker_create)              \
  X(ucp_worker_destroy)             \
  X(ucp_worker_query)               \
  X(ucp_worker_release_address)     \
  X(ucp_worker_get_efd)             \
  X(ucp_worker_arm)                 \
  X(ucp_worker_progress)            \
  X(ucp_worker_flush_nbx)           \
  X(ucp_ep_create)                  \
  X(ucp_ep_close_nbx)               \
  X(ucp_tag_send_nbx)               \
  X(ucp_tag_recv_nbx)               \
  X(ucp_tag_probe_nb)               \
  X(ucp_tag_msg_recv_nbx)           \
  X(ucp_request_check_status)       \
  X(ucp_request_cancel)             \
  X(ucp_request_free)               \
  X(ucs_status_string)              \
  X(ucp_get_version)

namespace collective::ucx {

inline constexpr unsigned kOldestMinorVersion = 13;  // Nothing newer in the headers is used.

struct Library {
#define COLLECTIVE_DECLARE(name) decltype(&::name) name;
  COLLECTIVE_UCX_FUNCTIONS(COLLECTIVE_DECLARE)
#undef COLLECTIVE_DECLARE
  std::string path;
  std::string version;
  unsigned minor_version;
  bool from_wheel;

  // Throws unless the status is UCS_OK.
  void Check(ucs_status_t status, const std::string& action) const;
};

// Sentences, each after a space, on the user's variables that can leave UCX with no way to a peer.
std::string BlameSettings();

// Opens UCX on first use. It throws an Error that gives the remedy.
const Library& Ucx();

}  // namespace collective::ucx
