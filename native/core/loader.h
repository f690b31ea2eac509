#pragma once

#include <dlfcn.h>

#include <mutex>
#include <string>
#include <vector>

#include "native/core/error.h"

// Opens libraries at run time. Their symbols are taken from our own handles, because other
// libraries in the process export the same names.
namespace collective {

// Sets the folders in which installed wheels are looked for.
void SetPackageFolders(std::vector<std::string> folders);

// Those of `files` that exist in a package folder.
std::vector<std::string> FindInPackages(const std::vector<std::string>& files);

// An open shared library. It is never closed, because the libraries have threads of their own.
class LoadedLibrary {
 public:
  // Opens the file that the environment `variable` names, if there is one, or else the first
  // candidate that loads. Errors give the `remedy`.
  LoadedLibrary(const char* what, const char* variable, std::vector<std::string> candidates,
                const char* remedy);

  // The path of the file that the last symbol came from.
  const std::string& path() const { return path_; }

  template <typename Function>
  void Resolve(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(Find(name));
  }

 private:
  void* Find(const char* name);

  const char* remedy_;
  std::string path_;
  void* handle_ = nullptr;
};

// Loads a library once for the process. A failed load is tried again by the next caller.
template <typename Library>
const Library& LoadOnce(Library (*load)()) {
  static std::mutex mutex;
  static const Library* library = nullptr;
  const std::lock_guard lock(mutex);
  if (!library) library = new Library(load());
  return *library;
}

}  // namespace collective
