#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "native/core/group.h"

namespace collective::shm {

// A name for /dev/shm. It holds the process group, so that the launcher can clear up after a
// worker that is killed while the name exists.
std::string MakeName();

// Zeroed memory that the ranks of a group share.
class Segment {
 public:
  // Maps one segment for all the participants in `bootstrap`, each of which calls it. Memory shared
  // between processes is readable only by the user, and has no name in /dev/shm once this returns
  // or throws.
  static std::shared_ptr<Segment> Share(size_t bytes, const Group& group, bool leader,
                                        const Bootstrap& bootstrap);

  // Takes over a mapping.
  Segment(void* data, size_t bytes);
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  char* data() const { return data_; }

 private:
  char* data_;
  size_t bytes_;
};

}  // namespace collective::shm
