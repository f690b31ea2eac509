#pragma once

#include <sstream>
#include <string>
#include <string_view>

// Text for messages. Python decodes them as UTF-8, and raises in their place if they are not.
namespace collective {

// Writes the parts one after another, as a stream would.
template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Returns `text` as valid UTF-8, with U+FFFD for each byte that is no part of a character. If that
// is longer than `max_bytes`, it is cut between two characters.
std::string ValidUtf8(std::string_view text, size_t max_bytes = std::string::npos);

// Returns ValidUtf8(text) as a JSON string, with its quotes.
std::string QuoteForJson(std::string_view text);

}  // namespace collective
