// Messages are valid UTF-8, and reports are valid JSON.
#include "native/core/failure_report.h"
#include "tests/native/expectations.h"

namespace collective::testing {
namespace {

TEST(Text, TextIsCutBetweenCharacters) {
  const std::string text = "aé€😀";
  const size_t kept[] = {0, 1, 1, 3, 3, 3, 6, 6, 6, 6, 10, 10};
  for (size_t limit = 0; limit < std::size(kept); ++limit)
    EXPECT_EQ(ValidUtf8(text, limit), text.substr(0, kept[limit]));
}

TEST(Text, BytesThatAreNoCharacterAreReplaced) {
  // Alone, unfinished, overlong, a surrogate, and beyond the last code point.
  for (const std::string bad : {"\x80", "\xff", "\xe2\x82", "\xc0\xaf", "\xe0\x80\xaf",
                                "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    std::string replaced;
    for (size_t i = 0; i < bad.size(); ++i) replaced += "\ufffd";
    EXPECT_EQ(ValidUtf8(bad), replaced);
    EXPECT_EQ(Error(ErrorKind::kSystem, "<" + bad + ">").what(), "<" + replaced + ">");
  }
}

TEST(Text, AReportHoldsEveryField) {
  EXPECT_EQ(
      FailureReport(7, Blame(2, ErrorKind::kPeerFailed, "a \"é\"\n\\")),
      R"({"queue": 7, "cause": "left", "worker": 2, "message": "a \u0022é\u0022\u000a\u005c"})");
  EXPECT_EQ(FailureReport(1, Error(ErrorKind::kTimeout, "")),
            R"({"queue": 1, "cause": "timeout", "worker": null, "message": ""})");
}

TEST(Text, OnlyTheLatestCompiledFailuresAreKept) {
  for (size_t i = 0; i <= kMaxCompiledFailures; ++i) KeepCompiledFailure(Concat(i));
  const std::vector<std::string> reports = TakeCompiledFailures();
  EXPECT_TRUE(reports.size() == kMaxCompiledFailures && reports[0] == "1");
  EXPECT_TRUE(TakeCompiledFailures().empty());
}

}  // namespace
}  // namespace collective::testing
