#include "native/core/loader.h"

#include <unistd.h>

#include "native/core/process.h"

namespace collective {
namespace {

std::mutex folders_mutex;
std::vector<std::string> package_folders;

}  // namespace

void SetPackageFolders(std::vector<std::string> folders) {
  const std::lock_guard lock(folders_mutex);
  package_folders = std::move(folders);
}

std::vector<std::string> FindInPackages(const std::vector<std::string>& files) {
  std::vector<std::string> paths;
  const std::lock_guard lock(folders_mutex);
  for (const std::string& file : files) {
    for (const std::string& folder : package_folders) {
      const std::string path = Concat(folder, "/", file);
      if (access(path.c_str(), F_OK) == 0) paths.push_back(path);
    }
  }
  return paths;
}

LoadedLibrary::LoadedLibrary(const char* what, const char* variable,
                             std::vector<std::string> candidates, const char* remedy)
    : remedy_(remedy) {
  if (variable && !Environment(variable).empty()) candidates = {Environment(variable)};
  std::string first_failure;
  for (const std::string& candidate : candidates) {
    path_ = candidate;
    if ((handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL))) return;
    if (first_failure.empty()) first_failure = dlerror();
  }
  Fail(ErrorKind::kSystem, "cannot load ", what, " (", first_failure, "). ", remedy,
       variable ? Concat(", or set ", variable, " to its path.") : ".");
}

void* LoadedLibrary::Find(const char* name) {
  void* address = dlsym(handle_, name);
  if (!address) Fail(ErrorKind::kSystem, "found no ", name, " in ", path_, ". ", remedy_, ".");
  if (Dl_info info; dladdr(address, &info)) path_ = info.dli_fname;
  return address;
}

}  // namespace collective
