#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>

namespace {

// Ends the process if a test takes too long. GoogleTest has no deadline of its own.
class Deadline : public testing::EmptyTestEventListener {
  static constexpr unsigned kSeconds = 180;
  void OnTestStart(const testing::TestInfo&) override { alarm(kSeconds); }
};

}  // namespace

// When a loaded library's thread-local block happens to start 16 bytes into a page, GCC's
// sanitizers take its neighbour for a header and crash. They already see the block as a malloc.
extern "C" const char* __tsan_default_options() { return "intercept_tls_get_addr=0"; }
extern "C" const char* __asan_default_options() { return __tsan_default_options(); }

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  tests.listeners().Append(new Deadline);
  const int status = RUN_ALL_TESTS();
  if (tests.test_to_run_count() > 0) return status;
  std::fputs("No test matches the filter.\n", stderr);
  return 1;
}
