#include "native/nccl/gpu_sharing.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace collective::nccl {
namespace {

// Never destroyed: threads may outlive main().
std::mutex& users_mutex = *new std::mutex;
auto& users = *new std::set<const GpuUser*>;

}  // namespace

GpuUser::GpuUser(int gpu, uint64_t group, Owned stream)
    : gpu_(gpu), group_(group), stream_(std::move(stream)) {
  const std::lock_guard lock(users_mutex);
  users.insert(this);
}

GpuUser::~GpuUser() {
  const std::lock_guard lock(users_mutex);
  users.erase(this);
}

bool GpuUser::HasOthers() const {
  const std::lock_guard lock(users_mutex);
  return std::any_of(users.begin(), users.end(), [&](auto* other) { return Competes(*other); });
}

Owned GpuUser::TakeTurn(bool forced) {
  const std::lock_guard lock(users_mutex);
  for (const GpuUser* other : users) {
    if (Competes(*other) && other->has_turn_ && !forced) return nullptr;
  }
  has_turn_ = true;
  return Owned(this, [this](void*) { has_turn_ = false; });
}

std::vector<Owned> GpuUser::OthersAtWork() const {
  const std::lock_guard lock(users_mutex);
  std::vector<Owned> streams;
  for (const GpuUser* other : users) {
    if (Competes(*other) && other->at_work) streams.push_back(other->stream_);
  }
  return streams;
}

}  // namespace collective::nccl
