#include "server/config_syntax.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace nforge::server {
namespace {

// The length of the quoted text that starts `text`, or npos if it is not closed.
size_t QuotedLength(std::string_view text) {
  const bool is_triple = text.starts_with(std::string(3, text[0]));
  const std::string_view quote = text.substr(0, is_triple ? 3 : 1);
  for (size_t i = quote.size(); i < text.size() && (is_triple || text[i] != '\n'); ++i) {
    if (text.substr(i).starts_with(quote)) return i + quote.size();
    if (text[i] == '\\' && text[0] == '"') ++i;
  }
  return std::string_view::npos;
}

// Takes one setting, with the lines that its list or its text goes on over, and returns its fault.
std::string_view SkipSetting(std::string_view& text) {
  bool has_value = false;
  int lists = 0;
  // The last character that is no space.
  char last = '=';
  while (!text.empty() && (text[0] != '\n' || lists > 0)) {
    const char next = text[0];
    const bool starts_value = last == '=' || last == '[' || last == ',';
    size_t length = 1;
    if (next == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if ((next == '"' || next == '\'') && starts_value) {
      length = QuotedLength(text);
      if (length == std::string_view::npos) return "a quote is not closed";
    } else if (next == '[' && starts_value) {
      ++lists;
    } else if (next == ']' && lists > 0) {
      --lists;
    }
    has_value |= next == '=';
    if (!absl::ascii_isspace(next) && next != '#') last = next;
    text.remove_prefix(length);
  }
  if (lists > 0) return "a list is not closed";
  return has_value ? "" : "it must be KEY = VALUE";
}

}  // namespace

std::string FindSyntaxFault(std::string_view config) {
  for (std::string_view rest = config; !(rest = absl::StripLeadingAsciiWhitespace(rest)).empty();) {
    const size_t start = config.size() - rest.size();
    // A comment, or a section, which is refused later.
    if (rest[0] == '#' || rest[0] == ';' || rest[0] == '[') {
      rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    } else if (const std::string_view fault = SkipSetting(rest); !fault.empty()) {
      return absl::StrCat("line ", std::ranges::count(config.substr(0, start), '\n') + 1, ": ",
                          fault);
    }
  }
  return "";
}

}  // namespace nforge::server
