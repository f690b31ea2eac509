#include "native/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <map>
#include <mutex>

#include "native/core/bytes.h"
#include "native/core/digest.h"
#include "native/core/process.h"

namespace collective::shm {
namespace {

constexpr char kRemedy[] =
    "Free some space there, or give the container more (docker run --shm-size).";

// The threads of a process share one mapping of a segment, which they find here by its name.
std::shared_ptr<Segment> MapOnce(const std::string& name,
                                 const std::function<std::shared_ptr<Segment>()>& map) {
  static auto* mutex = new std::mutex;
  static auto* mapped = new std::map<std::string, std::weak_ptr<Segment>>;
  const std::lock_guard lock(*mutex);
  for (auto entry = mapped->begin(); entry != mapped->end();) {
    entry = entry->second.expired() ? mapped->erase(entry) : std::next(entry);
  }
  std::shared_ptr<Segment> segment = (*mapped)[name].lock();
  if (!segment) (*mapped)[name] = segment = map();
  return segment;
}

std::shared_ptr<Segment> Map(int descriptor, size_t bytes) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  return std::make_shared<Segment>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0), bytes);
}

// System V memory is as fast, and is not limited by the size of /dev/shm. Its ids are small
// numbers that another container may reuse, so the segment's name follows the data as a check.
constexpr size_t kNameBytes = 64;

std::shared_ptr<Segment> CreateInSystemV(const std::string& name, size_t bytes, int& id) {
  const std::string why = ErrnoText();
  id = shmget(IPC_PRIVATE, bytes + kNameBytes, IPC_CREAT | 0600);
  if (id < 0) {
    Fail(ErrorKind::kSystem, "cannot reserve ", bytes >> 10, " KiB in /dev/shm (", why,
         ") or as System V memory (", ErrnoText(), "). ", kRemedy);
  }
  void* data = shmat(id, nullptr, 0);
  shmctl(id, IPC_RMID, nullptr);  // Linux lets others attach until the last has detached.
  auto segment = std::make_shared<Segment>(data, bytes + kNameBytes);
  name.copy(segment->data() + bytes, kNameBytes - 1);
  Warn(Concat("/dev/shm has no room for ", bytes >> 10, " KiB (", why,
              "), so the workers share System V memory instead. ", kRemedy));
  return segment;
}

std::shared_ptr<Segment> OpenInSystemV(const std::string& name, size_t bytes, int id) {
  shmid_ds status;
  if (shmctl(id, IPC_STAT, &status) == 0 && status.shm_segsz == bytes + kNameBytes) {
    auto segment = std::make_shared<Segment>(shmat(id, nullptr, 0), bytes + kNameBytes);
    if (name.compare(0, kNameBytes, segment->data() + bytes, name.size()) == 0) return segment;
  }
  Fail(ErrorKind::kSystem, "has a full /dev/shm, and cannot reach its peers' System V memory. ",
       kRemedy);
}

// Sets `system_v_id` if /dev/shm has no room.
std::shared_ptr<Segment> Create(const std::string& name, size_t bytes, int& system_v_id) {
  const Descriptor file(shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  if (!file && IsOutOfDescriptors())
    Fail(ErrorKind::kSystem, "cannot make shared memory: ", ErrnoText());
  // Reserving the pages now turns a full /dev/shm into an error here instead of SIGBUS later.
  int code = file ? EINTR : errno;
  while (file && code == EINTR) code = posix_fallocate(file.get(), 0, bytes);
  errno = code;
  return code == 0 ? Map(file.get(), bytes) : CreateInSystemV(name, bytes, system_v_id);
}

std::shared_ptr<Segment> Open(const std::string& name, size_t bytes) {
  const Descriptor file(shm_open(name.c_str(), O_RDWR, 0));
  if (!file) Fail(ErrorKind::kSystem, "cannot open /dev/shm", name, ": ", ErrnoText());
  return Map(file.get(), bytes);
}

}  // namespace

std::string MakeName() { return Concat("/collective-strategy-", getpgrp(), "-", RandomId()); }

Segment::Segment(void* data, size_t bytes) : data_(static_cast<char*>(data)), bytes_(bytes) {
  if (data == MAP_FAILED) Fail(ErrorKind::kSystem, "cannot map shared memory: ", ErrnoText());
}

Segment::~Segment() { munmap(data_, bytes_); }

std::shared_ptr<Segment> Segment::Share(size_t bytes, const Group& group, bool leader,
                                        const Bootstrap& bootstrap) {
  const std::string name = bootstrap(MakeName())[0];
  // Everyone knows the name before the file exists, so any survivor can remove it.
  struct Unlink {
    const std::string& name;
    ~Unlink() { shm_unlink(name.c_str()); }
  } unlink{name};

  std::shared_ptr<Segment> segment;
  int id = -1;
  RunTogether(bootstrap, group.own(), [&] {
    if (!leader) return;
    segment = MapOnce(
        name, [&] { return group.in_one_process() ? Map(-1, bytes) : Create(name, bytes, id); });
  });
  id = Reader(bootstrap(Writer().Put(id).bytes())[0]).Get<int>();
  RunTogether(bootstrap, group.own(), [&] {
    segment =
        MapOnce(name, [&] { return id < 0 ? Open(name, bytes) : OpenInSystemV(name, bytes, id); });
  });
  return segment;
}

}  // namespace collective::shm
