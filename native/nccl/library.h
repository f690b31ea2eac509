#pragma once

#include <string>
#include <type_traits>

#include "native/nccl/abi.h"

// Opens NCCL and CUDA on first use.
namespace collective::nccl {

#define COLLECTIVE_DECLARE(name, signature) std::add_pointer_t<signature> name;

struct NcclLibrary {
  std::string path;
  int version;
  COLLECTIVE_NCCL_FUNCTIONS(COLLECTIVE_DECLARE)
};

struct CudaLibrary {
  std::string path;
  COLLECTIVE_CUDA_FUNCTIONS(COLLECTIVE_DECLARE)
};

struct DriverLibrary {
  COLLECTIVE_DRIVER_FUNCTIONS(COLLECTIVE_DECLARE)
};

// The part of the driver that runs PTX.
struct CompilerLibrary {
  COLLECTIVE_COMPILER_FUNCTIONS(COLLECTIVE_DECLARE)
};

#undef COLLECTIVE_DECLARE

// Each returns its library, or throws an Error that gives the remedy.
const NcclLibrary& Nccl();
const CudaLibrary& Cuda();
const DriverLibrary& Driver();
const CompilerLibrary& Compiler();

std::string VersionText(int version);

}  // namespace collective::nccl
