#include "native/core/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>
#include <system_error>

#include "native/core/text.h"

namespace collective {
namespace {

int DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

}  // namespace

std::string ErrnoText(int code) {
  if (code != EMFILE) return std::generic_category().message(code);
  return Concat("too many open files for its limit of ", std::to_string(DescriptorLimit()),
                ", which `ulimit -n` raises");
}

// It opens none, which could take the last from another thread. The highest are the last to go.
bool HasFreeDescriptors(int count) {
  for (int number = DescriptorLimit() - 1; number >= 0 && count > 0; --number)
    count -= fcntl(number, F_GETFD) < 0;
  return count <= 0;
}

}  // namespace collective
