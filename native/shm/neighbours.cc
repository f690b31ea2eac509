#include "native/shm/neighbours.h"

#include <sys/mman.h>

#include "native/core/bytes.h"
#include "native/core/process.h"
#include "native/shm/segment.h"

namespace collective::shm {

std::vector<int> FindNeighbours(int rank, const std::string& realm, const Bootstrap& bootstrap) {
  // Everyone knows the names before the files exist, so any survivor can remove them.
  struct Markers {
    std::vector<std::string> names;
    ~Markers() {
      for (const std::string& name : names) shm_unlink(name.c_str());
    }
  } markers;
  std::vector<std::string> realms;
  for (const auto& bytes :
       bootstrap(Writer().Put(MakeName()).Put(Concat(geteuid(), " ", realm)).bytes())) {
    Reader reader(bytes);
    markers.names.push_back(reader.Get<std::string>());
    realms.push_back(reader.Get<std::string>());
  }

  // An empty file needs no space.
  bool marked = false;
  RunTogether(bootstrap, {rank, Concat("rank ", rank)}, [&] {
    marked = bool{Descriptor(shm_open(markers.names[rank].c_str(), O_CREAT | O_EXCL, 0600))};
    if (marked) return;
    // The network would need still more descriptors.
    if (IsOutOfDescriptors()) Fail(ErrorKind::kSystem, "cannot use /dev/shm: ", ErrnoText());
    Warn(Concat("rank ", rank, " cannot use /dev/shm (", ErrnoText(),
                "), so it will reach even the workers on its own host over the network."));
  });
  const auto is_near = [&](int other) {
    return marked && realms[other] == realms[rank] &&
           Descriptor(shm_open(markers.names[other].c_str(), O_RDONLY, 0));
  };
  int first = 0;
  while (first < rank && !is_near(first)) ++first;

  std::vector<int> firsts;
  for (const auto& bytes : bootstrap(Writer().Put(first).bytes()))
    firsts.push_back(Reader(bytes).Get<int>());
  return firsts;
}

}  // namespace collective::shm
