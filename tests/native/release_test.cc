// A job that is dropped gives back what it took from the process.
#include <filesystem>
#include <fstream>
#include <thread>

#include "native/core/call_queue.h"
#include "tests/native/ranks.h"

namespace collective::testing {
namespace {

int CountEntries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

int CountSharedMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string range, rights, rest; maps >> range >> rights && std::getline(maps, rest);)
    count += rights.back() == 's';
  return count;
}

// Threads, descriptors and shared mappings. The allocator keeps private mappings as it likes.
std::vector<int> CountResources() {
  return {CountEntries("/proc/self/task"), CountEntries("/proc/self/fd"), CountSharedMappings()};
}

void UseAndDrop(const Backend& backend, bool fails) {
  RunRanks(backend, 2, [&](Rank& self) {
    const auto queue = CallQueue::Start(self.comm->Split(0, 0));
    self.comm->Barrier();
    if (fails && self.rank == 1) self.comm->Abort("enough");
    if (fails) EXPECT_FAULT(self.comm->Barrier(), kAborted, backend.one_process ? 0 : 1);
    queue->Close();
  });
}

void ExpectNothingKept(const Backend& backend) {
  // Libraries keep what they set up on first use, and the simulator the files of eight groups.
  for (int round = 0; round < 4; ++round) UseAndDrop(backend, false);
  const std::vector<int> before = CountResources();
  for (int round = 0; round < 4; ++round) UseAndDrop(backend, round % 2);
  const auto has_grown = [&] {
    const std::vector<int> now = CountResources();
    return !std::equal(now.begin(), now.end(), before.begin(), std::less_equal());
  };
  // A thread is listed for a moment after it has been joined.
  for (const Wait limit(2); has_grown() && !limit.expired();)
    std::this_thread::sleep_for(kPollInterval);
  EXPECT_FALSE(has_grown()) << ::testing::PrintToString(before) << " became "
                            << ::testing::PrintToString(CountResources());
}

const bool kReleaseTestsRegistered = [] {
  for (const Backend& backend : AllBackends())
    Register({"Release", "ADroppedJobKeepsNothing", __FILE__, __LINE__}, backend.name,
             [=] { ExpectNothingKept(backend); });
  return true;
}();

}  // namespace
}  // namespace collective::testing
