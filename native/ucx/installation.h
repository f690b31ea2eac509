#pragma once

#include <string>
#include <vector>

// Reports on the installed UCX and the RDMA ports, for code that does not include UCX's headers.
namespace collective::ucx {

// UCX's version and path. Throws if it cannot be loaded.
std::string DescribeLibrary();

// Returns the version of the UCX in a file, as in "1.12.1", or "" if that cannot be loaded. It must
// look from another process: all versions' files have the same names, so a process can load only
// one.
using VersionProbe = std::string (*)(const std::string& file);
void SetVersionProbe(VersionProbe probe);

// The active InfiniBand and RoCE ports, as UCX names them.
std::vector<std::string> FindRdmaPorts();

}  // namespace collective::ucx
