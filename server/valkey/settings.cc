#include "server/valkey/settings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace nforge::server {
namespace {

// A % without two hexadecimal digits stands for itself.
std::string PercentDecoded(std::string_view text) {
  std::string decoded, byte;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escape = text[i] == '%' && i + 2 < text.size() &&
                           absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    decoded += is_escape ? byte[0] : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace

absl::StatusOr<ValkeyUrl> ParseValkeyUrl(std::string_view text) {
  absl::Status malformed = absl::InvalidArgumentError(
      "it must be valkey://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with valkeys:// for TLS");
  ValkeyUrl url;
  text = absl::StripAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&text, "valkey") && !absl::ConsumePrefix(&text, "redis"))
    return malformed;
  url.tls = absl::ConsumePrefix(&text, "s");
  if (!absl::ConsumePrefix(&text, "://")) return malformed;

  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    // As for valkey-cli, a single word is the password.
    const std::string_view credentials = text.substr(0, at);
    const size_t colon = credentials.find(':');
    const bool has_colon = colon != std::string_view::npos;
    if (has_colon && colon > 0) url.user = PercentDecoded(credentials.substr(0, colon));
    url.password = PercentDecoded(credentials.substr(has_colon ? colon + 1 : 0));
    text.remove_prefix(at + 1);
  }
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    const std::string_view database = text.substr(slash + 1);
    if (!database.empty() && (!absl::SimpleAtoi(database, &url.database) || url.database < 0))
      return malformed;
    text = text.substr(0, slash);
  }
  if (const size_t colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']')) {
    url.port = text.substr(colon + 1);
    int port = 0;
    if (!absl::SimpleAtoi(url.port, &port) || port < 1 || port > 65535) return malformed;
    text = text.substr(0, colon);
  }
  const bool is_ipv6 = absl::ConsumePrefix(&text, "[") && absl::ConsumeSuffix(&text, "]");
  const auto is_plain = [is_ipv6](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(is_ipv6 ? ":." : "._-", c);
  };
  if (text.empty() || !std::ranges::all_of(text, is_plain)) return malformed;
  url.host = text;
  return url;
}

}  // namespace nforge::server
