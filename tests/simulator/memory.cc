#include "tests/simulator/memory.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

#include "tests/simulator/report.h"

namespace simulator {
namespace {

struct Region {
  size_t bytes;
  int owner;
};

struct Ledger {
  std::mutex mutex;
  std::map<const char*, Region> regions;
  std::map<int, int64_t> used;
};

Ledger& ledger = *new Ledger;

std::atomic<uint64_t> used_gpus;  // A bit for each CUDA ordinal.

}  // namespace

const std::vector<int>& VisibleGpus() {
  static const auto& visible = *[] {
    auto* found = new std::vector<int>;
    const int count = Setting("GPUS", 2);
    const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream words(listed ? listed : "");
    for (int gpu; words >> gpu && gpu >= 0 && gpu < count; words.ignore()) found->push_back(gpu);
    for (int gpu = 0; !listed && gpu < count; ++gpu) found->push_back(gpu);
    return found;
  }();
  return visible;
}

int& CurrentGpu() {
  thread_local int gpu = -1;
  return gpu;
}

void UseGpu(int gpu) {
  if (!(used_gpus.fetch_or(uint64_t{1} << gpu) >> gpu & 1))
    Note("context " + std::to_string(VisibleGpus()[gpu]));
}

bool HasContext(int gpu) { return used_gpus >> gpu & 1; }

size_t TotalBytes() { return static_cast<size_t>(Setting("MEGABYTES", 16 << 10)) << 20; }

size_t FreeBytes(int gpu) {
  const std::lock_guard lock(ledger.mutex);
  return TotalBytes() - ledger.used[gpu];
}

bool Charge(int gpu, int64_t bytes) {
  const std::lock_guard lock(ledger.mutex);
  if (ledger.used[gpu] + bytes > static_cast<int64_t>(TotalBytes())) return false;
  ledger.used[gpu] += bytes;
  return true;
}

int OwnerOf(const void* data, size_t bytes) {
  const auto* begin = static_cast<const char*>(data);
  const std::lock_guard lock(ledger.mutex);
  auto region = ledger.regions.upper_bound(begin);
  if (region == ledger.regions.begin()) return kPageable;
  --region;
  return begin + bytes <= region->first + region->second.bytes ? region->second.owner : kPageable;
}

void* Map(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) Die("there is no address space left for GPU memory");
  return data;
}

void Unmap(void* data, size_t bytes) { munmap(Contents(data), bytes); }

void Register(void* data, size_t bytes, int owner) {
  const std::lock_guard lock(ledger.mutex);
  ledger.regions[static_cast<char*>(data)] = {bytes, owner};
}

size_t Unregister(void* data) {
  const std::lock_guard lock(ledger.mutex);
  const auto region = ledger.regions.extract(static_cast<char*>(data));
  if (!region) Die("what was freed is not CUDA's memory");
  return region.mapped().bytes;
}

bool HasTensorFlow() {
  static std::mutex mutex;  // ThreadSanitizer cannot see the loader's own lock.
  const std::lock_guard lock(mutex);
  return dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace simulator
