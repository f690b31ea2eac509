#include "native/nccl/library.h"

#include "native/core/loader.h"
#include "native/nccl/memory.h"

namespace collective::nccl {
namespace {

constexpr char kRemedy[] = "Install the cuda extra (in a checkout: pip install '.[cuda]')";

#define COLLECTIVE_RESOLVE(name, _) file.Resolve(#name, library.name);

NcclLibrary LoadNccl() {
  auto candidates =
      FindInPackages({"nvidia/nccl/lib/libnccl.so.2", "nvidia/cu13/lib/libnccl.so.2"});
  candidates.push_back("libnccl.so.2");
  LoadedLibrary file("NCCL", "COLLECTIVE_NCCL_LIBRARY", candidates, kRemedy);
  NcclLibrary library{};
  COLLECTIVE_RESOLVE(ncclGetVersion, )
  library.path = file.path();
  library.ncclGetVersion(&library.version);
  if (library.version < kOldestVersion) {
    Fail(ErrorKind::kSystem, "found NCCL ", VersionText(library.version), " in ", library.path,
         ", but needs ", VersionText(kOldestVersion), " or later. ", kRemedy, ".");
  }
  COLLECTIVE_NCCL_FUNCTIONS(COLLECTIVE_RESOLVE)
  SetMemoryDefaults();
  return library;
}

CudaLibrary LoadCuda() {
  auto candidates = FindInPackages(
      {"nvidia/cuda_runtime/lib/libcudart.so.12", "nvidia/cu13/lib/libcudart.so.13"});
  candidates.insert(candidates.end(), {"libcudart.so.12", "libcudart.so.13"});
  LoadedLibrary file("the CUDA runtime", "COLLECTIVE_CUDA_LIBRARY", candidates, kRemedy);
  CudaLibrary library{};
  COLLECTIVE_CUDA_FUNCTIONS(COLLECTIVE_RESOLVE)
  library.path = file.path();
  return library;
}

LoadedLibrary OpenDriver() {
  return {"the CUDA driver", nullptr, {"libcuda.so.1"}, "Check NVIDIA's driver with nvidia-smi"};
}

DriverLibrary LoadDriver() {
  LoadedLibrary file = OpenDriver();
  DriverLibrary library{};
  COLLECTIVE_DRIVER_FUNCTIONS(COLLECTIVE_RESOLVE)
  return library;
}

CompilerLibrary LoadCompiler() {
  LoadedLibrary file = OpenDriver();
  CompilerLibrary library{};
  COLLECTIVE_COMPILER_FUNCTIONS(COLLECTIVE_RESOLVE)
  return library;
}

}  // namespace

const NcclLibrary& Nccl() { return LoadOnce(LoadNccl); }
const CudaLibrary& Cuda() { return LoadOnce(LoadCuda); }
const DriverLibrary& Driver() { return LoadOnce(LoadDriver); }
const CompilerLibrary& Compiler() { return LoadOnce(LoadCompiler); }

std::string VersionText(int version) {
  const int major = version < 10000 ? 1000 : 10000;  // The encoding changed with 2.9.
  return Concat(version / major, ".", version % major / 100, ".", version % 100);
}

}  // namespace collective::nccl
