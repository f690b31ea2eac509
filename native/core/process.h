#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

#include "native/core/descriptor.h"
#include "native/core/text.h"

namespace collective {

// For objects that own threads or speak for a worker. A forked child has neither the threads nor
// the right, so it leaves its copy undestroyed.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeForThisProcess(Arguments&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Arguments>(arguments)...),
                            [owner = getpid()](T* object) {
                              if (getpid() == owner) delete object;
                            });
}

inline std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline void Warn(const std::string& message) {
  std::fputs(("collective_strategy: warning: " + ValidUtf8(message) + "\n").c_str(), stderr);
}

// A worker that fails because a peer left may exit before that peer has. This tells the launcher
// not to take it for the cause.
inline void MarkAsVictim() {
  const std::string path = Environment("COLLECTIVE_VICTIM_FILE");
  if (!path.empty())
    Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
}

}  // namespace collective
