#pragma once

#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <string>

namespace collective {

// Whether some worker has been at a debugger's prompt within the last `seconds`, so that waiting
// for it is no fault. `run` says so by a file's time, which is in the future while a prompt is up.
inline bool WasDebuggedWithin(double seconds) {
  const char* folder = std::getenv("COLLECTIVE_RUN_FOLDER");
  struct stat mark;
  if (!folder || stat((std::string(folder) + "/debugged").c_str(), &mark) != 0) return false;
  return std::difftime(std::time(nullptr), mark.st_mtime) <= seconds;
}

}  // namespace collective
