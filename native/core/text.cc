#include "native/core/text.h"

#include <iomanip>

namespace collective {
namespace {

// The length of the character that `text` begins with, or 0 if its bytes are not one.
size_t CharacterLength(std::string_view text) {
  const unsigned char lead = text[0];
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xc0 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf8 ? 4 : 0;
  if (length == 0 || length > text.size()) return 0;
  char32_t code = lead & (0x7f >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeastOfLength[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

std::string ValidUtf8(std::string_view text, size_t max_bytes) {
  constexpr std::string_view kReplacement = "\xef\xbf\xbd";
  std::string valid;
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    const std::string_view character = length ? text.substr(0, length) : kReplacement;
    if (valid.size() + character.size() > max_bytes) break;
    valid += character;
    text.remove_prefix(length ? length : 1);
  }
  return valid;
}

std::string QuoteForJson(std::string_view text) {
  std::ostringstream json;
  json << '"' << std::hex << std::setfill('0');
  for (const unsigned char letter : ValidUtf8(text)) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      json << "\\u" << std::setw(4) << int{letter};
    } else {
      json << letter;
    }
  }
  return json.str() + '"';
}

}  // namespace collective
