#include "tests/native/expectations.h"

namespace collective::testing {
namespace {

::testing::AssertionResult Unexpected(const std::optional<Error>& error) {
  if (!error) return ::testing::AssertionFailure() << "nothing was thrown";
  return ::testing::AssertionFailure() << Concat(
             "got kind ", static_cast<int>(error->kind()), ", cause ", NameOf(error->cause()),
             ", worker ", error->worker() ? Concat(*error->worker()) : "none", ": ", error->what());
}

}  // namespace

void Skip(const std::string& reason) {
  [&] { GTEST_SKIP() << reason; }();
  // GoogleTest takes this exception to mean that the outcome has been reported.
  throw ::testing::AssertionException(
      {::testing::TestPartResult::kSkip, __FILE__, __LINE__, reason.c_str()});
}

std::optional<Error> CaughtError(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

::testing::AssertionResult Throws(const std::function<void()>& body, ErrorKind kind,
                                  const std::string& text) {
  const std::optional<Error> error = CaughtError(body);
  if (error && error->kind() == kind && std::string(error->what()).find(text) != std::string::npos)
    return ::testing::AssertionSuccess();
  return Unexpected(error) << "; expected '" << text << "'";
}

::testing::AssertionResult Blames(const std::function<void()>& body, Cause cause,
                                  std::optional<int> worker) {
  const std::optional<Error> error = CaughtError(body);
  if (error && error->cause() == cause && error->worker() == worker)
    return ::testing::AssertionSuccess();
  return Unexpected(error);
}

}  // namespace collective::testing
