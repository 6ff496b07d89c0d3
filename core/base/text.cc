#include "core/base/text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace nforge {
namespace {

struct Character {
  uint32_t code = 0;
  size_t length = 1;
  // If not, `code` is the first byte.
  bool is_valid = false;

  // Some terminals obey the C1 controls too, and a mark of direction can reorder a whole line.
  bool IsPrintable() const {
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool is_direction = code == 0x61C || code == 0x200E || code == 0x200F ||
                              (code >= 0x2028 && code <= 0x202E) ||
                              (code >= 0x2066 && code <= 0x2069);
    return is_valid && !is_control && !is_direction;
  }
};

Character FirstCharacter(std::string_view text) {
  const auto byte = [&](size_t i) -> uint32_t {
    return i < text.size() ? static_cast<uint8_t>(text[i]) : 0;
  };
  const uint32_t lead = byte(0);
  if (lead < 0xC2 || lead > 0xF4) return {lead, 1, lead < 0x80};
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  uint32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return {lead};
    code = code << 6 | (byte(i) & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code >= kSmallest[length] && code <= 0x10FFFF && !surrogate ? Character{code, length, true}
                                                                     : Character{lead};
}

void AppendUtf8(uint32_t code, std::string& text) {
  const int trailing = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  constexpr uint32_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[trailing] | code >> (6 * trailing));
  for (int k = trailing - 1; k >= 0; --k)
    text += static_cast<char>(0x80 | (code >> (6 * k) & 0x3F));
}

// Windows PowerShell's `>` writes UTF-16.
std::string Utf16ToUtf8(std::string_view bytes, bool little_endian) {
  const auto unit = [&](size_t i) -> uint32_t {
    if (i + 1 >= bytes.size()) return 0;
    return static_cast<uint8_t>(bytes[i + (little_endian ? 1 : 0)]) << 8 |
           static_cast<uint8_t>(bytes[i + (little_endian ? 0 : 1)]);
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if (code >> 10 == 0x36 && unit(i + 2) >> 10 == 0x37) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(i) & 0x3FF));
    }
    AppendUtf8(code, text);
  }
  return text;
}

}  // namespace

bool IsUtf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

std::string DecodeText(std::string_view bytes) {
  if (IsUtf16(bytes)) return DecodeText(Utf16ToUtf8(bytes.substr(2), bytes[0] == '\xFF'));
  absl::ConsumePrefix(&bytes, "\xEF\xBB\xBF");
  absl::ConsumeSuffix(&bytes, "\x1A");  // DOS's end-of-file mark.
  return absl::StrReplaceAll(bytes, {{"\r\n", "\n"}, {"\r", "\n"}});
}

std::string AsUtf8(std::string_view bytes) {
  std::string text;
  for (Character next; !bytes.empty(); bytes.remove_prefix(next.length))
    AppendUtf8((next = FirstCharacter(bytes)).code, text);
  return text;
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (Character next; !text.empty(); text.remove_prefix(next.length)) {
    next = FirstCharacter(text);
    if (text[0] == '"' || text[0] == '\\') json += '\\';
    if (next.IsPrintable()) {
      json += text.substr(0, next.length);
    } else {
      absl::StrAppendFormat(&json, "\\u%04x", next.code);
    }
  }
  return json + '"';
}

std::string Printable(std::string_view text, size_t max_bytes) {
  std::string result;
  for (Character next; !text.empty(); text.remove_prefix(next.length)) {
    if (result.size() >= max_bytes) return result + "...";
    next = FirstCharacter(text);
    if (next.IsPrintable()) {
      result.append(text.substr(0, next.length));
      continue;
    }
    for (const char byte : text.substr(0, next.length))
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(byte));
  }
  return result;
}

std::string PrintableLines(std::string_view text, size_t max_bytes) {
  std::string result;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (line.data() != text.data()) result += '\n';
    if (result.size() >= max_bytes) return result + "...";
    result += Printable(line, max_bytes - result.size());
  }
  return result;
}

std::string Quoted(std::string_view text) { return absl::StrCat("'", Printable(text), "'"); }

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (value < 1024) return absl::StrFormat("%.1f %s", value, unit);
    value /= 1024;
  }
  return absl::StrFormat("%.1f GiB", value);
}

std::string FormatUtc(int64_t unix_milliseconds) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::FromUnixMillis(unix_milliseconds),
                          absl::UTCTimeZone());
}

std::string Counted(uint64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace nforge
