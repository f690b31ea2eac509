#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>

#include "native/core/error.h"

// What the tests add to GoogleTest: expectations about an Error, and skipping from a helper.
namespace collective::testing {

// Ends the current test as skipped. Unlike GTEST_SKIP, it does so from any depth of calls.
[[noreturn]] void Skip(const std::string& reason);

// The Error that `body` throws, if any.
std::optional<Error> CaughtError(const std::function<void()>& body);

// Whether `body` throws an Error of that kind whose message holds `text`.
::testing::AssertionResult Throws(const std::function<void()>& body, ErrorKind kind,
                                  const std::string& text);

// Whether `body` throws an Error that has that cause and blames that worker.
::testing::AssertionResult Blames(const std::function<void()>& body, Cause cause,
                                  std::optional<int> worker);

}  // namespace collective::testing

#define EXPECT_ERROR(statement, kind, text)                         \
  do {                                                              \
    EXPECT_TRUE(Throws([&] { statement; }, ErrorKind::kind, text)); \
  } while (false)

#define EXPECT_FAULT(statement, cause, worker)                     \
  do {                                                             \
    EXPECT_TRUE(Blames([&] { statement; }, Cause::cause, worker)); \
  } while (false)
