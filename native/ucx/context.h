#pragma once

#include "native/control/socket.h"
#include "native/ucx/library.h"

namespace collective::ucx {

// The process's UCX context for jobs whose workers connect through `interface`. It lasts as long as
// the process.
ucp_context_h ContextFor(const control::Interface& interface);

}  // namespace collective::ucx
