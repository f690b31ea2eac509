#pragma once

#include <string>
#include <vector>

// Reports on the installed UCX and the RDMA ports, for code that does not include UCX's headers.
namespace collective::ucx {

// UCX's version and path. Throws if it cannot be loaded.
std::string DescribeLibrary();

// The active InfiniBand and RoCE ports, as UCX names them.
std::vector<std::string> FindRdmaPorts();

}  // namespace collective::ucx
