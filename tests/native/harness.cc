#include "tests/native/harness.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <vector>

namespace collective::testing {
namespace {

constexpr unsigned kDeadlineSeconds = 180;
std::atomic<int> failures{0};

auto& Tests() {
  static std::vector<std::pair<std::string, std::function<void()>>> tests;
  return tests;
}

}  // namespace

bool Register(const std::string& name, std::function<void()> body) {
  Tests().emplace_back(name, std::move(body));
  return true;
}

void ReportFailure(const char* file, int line, const std::string& what) {
  if (++failures < 50) std::printf("%s:%d: %s\n", file, line, what.c_str());
}

std::string CheckError(const std::function<void()>& body, ErrorKind kind, const std::string& text) {
  try {
    body();
  } catch (const Error& error) {
    const bool right =
        error.kind() == kind && std::string(error.what()).find(text) != std::string::npos;
    return right ? ""
                 : Concat("expected '", text, "', got kind ", static_cast<int>(error.kind()), ": ",
                          error.what());
  }
  return "expected '" + text + "', but nothing was thrown";
}

std::optional<Error> CaughtError(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

std::string CheckFault(const std::function<void()>& body, Cause cause, std::optional<int> worker) {
  const std::optional<Error> error = CaughtError(body);
  if (!error) return "nothing was thrown";
  if (error->cause() == cause && error->worker() == worker) return "";
  return Concat("got ", NameOf(error->cause()), " and worker ", error->worker().value_or(-1), ": ",
                error->what());
}

}  // namespace collective::testing

// When a loaded library's thread-local block happens to start 16 bytes into a page, GCC's
// sanitizers take its neighbour for a header and crash. They already see the block as a malloc.
extern "C" const char* __tsan_default_options() { return "intercept_tls_get_addr=0"; }
extern "C" const char* __asan_default_options() { return __tsan_default_options(); }

// Runs the tests whose names contain the first argument. Given two more, I and N, it runs only
// every Nth from the Ith on.
int main(int argc, char** argv) {
  using namespace collective::testing;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  int passed = 0, failed = 0, skipped = 0, number = 0;
  for (const auto& [name, body] : Tests()) {
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    if (argc > 3 && number++ % std::stoi(argv[3]) != std::stoi(argv[2])) continue;
    std::printf("%s\n", name.c_str());
    alarm(kDeadlineSeconds);
    const int before = failures;
    try {
      body();
    } catch (const Skip& skip) {
      std::printf("  skipped: %s\n", skip.reason.c_str());
      ++skipped;
      continue;
    } catch (const std::exception& error) {
      ReportFailure(name.c_str(), 0, error.what());
    }
    ++(failures == before ? passed : failed);
  }
  std::printf("native: %d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed > 0 || passed + skipped == 0;
}
