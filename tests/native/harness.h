#pragma once

#include <functional>
#include <string>

#include "native/core/error.h"

// Just enough of a test framework that building the tests needs nothing but a compiler.
namespace collective::testing {

bool Register(const std::string& name, std::function<void()> body);
void ReportFailure(const char* file, int line, const std::string& what);
// The reason to throw from a test that cannot run here.
struct Skip {
  std::string reason;
};

// Empty if `body` throws an Error of that kind whose message holds `text`.
std::string CheckError(const std::function<void()>& body, ErrorKind kind, const std::string& text);

// The Error that `body` throws, if any.
std::optional<Error> CaughtError(const std::function<void()>& body);

// Empty if `body` throws an Error with that cause, which blames that worker.
std::string CheckFault(const std::function<void()>& body, Cause cause, std::optional<int> worker);

}  // namespace collective::testing

#define TEST(name)                                                             \
  void name();                                                                 \
  const bool name##_registered = ::collective::testing::Register(#name, name); \
  void name()

#define EXPECT(condition) \
  ((condition) ? void() : ::collective::testing::ReportFailure(__FILE__, __LINE__, #condition))

#define EXPECT_ERROR(statement, kind, text)                                             \
  if (const auto wrong =                                                                \
          ::collective::testing::CheckError([&] { statement; }, ErrorKind::kind, text); \
      !wrong.empty())                                                                   \
  ::collective::testing::ReportFailure(__FILE__, __LINE__, wrong)

#define EXPECT_FAULT(statement, cause, worker)                                           \
  do {                                                                                   \
    const auto wrong =                                                                   \
        ::collective::testing::CheckFault([&] { statement; }, Cause::cause, worker);     \
    if (!wrong.empty()) ::collective::testing::ReportFailure(__FILE__, __LINE__, wrong); \
  } while (false)
