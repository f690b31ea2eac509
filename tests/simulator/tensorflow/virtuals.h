#pragma once

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <utility>

#include "tests/simulator/report.h"

namespace simulator {

// Overrides a virtual function of the TensorFlow class with that mangled name, and returns the old
// one. Registering kernels of a higher priority would not do: priorities also decide placement.
template <typename Method, typename Function>
Function Override(const std::string& type, Method method, Function function) {
  void* tensorflow = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
  void* table = dlsym(tensorflow, ("_ZTVN10tensorflow" + type + "E").c_str());
  if (!table) Die("this TensorFlow does not export the virtual table of " + type);
  uintptr_t offset;  // From after the table's two headers. On x86-64 its lowest bit is set.
  std::memcpy(&offset, &method, sizeof offset);
  const uintptr_t slot = reinterpret_cast<uintptr_t>(table) + 2 * sizeof(void*) + (offset & ~1ul);
  const uintptr_t page = getpagesize();
  mprotect(reinterpret_cast<void*>(slot / page * page), page, PROT_READ | PROT_WRITE);
  return std::exchange(*reinterpret_cast<Function*>(slot), function);
}

}  // namespace simulator
