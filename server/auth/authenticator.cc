#include "server/auth/authenticator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"

namespace nforge::server {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTenantBytes = 64;

bool IsTenantName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxTenantBytes && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._@-", c);
  });
}

absl::StatusOr<absl::flat_hash_map<std::string, std::string>> ParseTokens(std::string_view text) {
  absl::flat_hash_map<std::string, std::string> tenants;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const auto fault = [line = ++number](std::string_view what) {
      return absl::InvalidArgumentError(absl::StrCat("line ", line, " of the token file: ", what));
    };
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    if (words.size() < 2 || (words.size() > 2 && !words[2].starts_with('#')))
      return fault("it must be TENANT TOKEN, or TENANT sha256:HEX");
    if (!IsTenantName(words[0]))
      return fault("a tenant's name has up to 64 letters, digits and ._@-");
    std::string_view token = words[1];
    std::string digest = Sha256(token);
    if (absl::ConsumePrefix(&token, "sha256:") &&
        (!absl::HexStringToBytes(token, &digest) || digest.size() != kSha256Bytes))
      return fault("a digest has 64 hexadecimal digits");
    if (token.size() < kMinTokenBytes || !std::ranges::all_of(token, absl::ascii_isgraph))
      return fault("a token has at least 16 characters, all ASCII");
    if (tenants.try_emplace(digest, words[0]).first->second != words[0])
      return fault("another tenant has the same token");
  }
  return tenants;
}

}  // namespace

absl::StatusOr<bool> Authenticator::Reload() {
  if (settings_.token_file.empty() || is_pipe_) return false;
  // A pipe can be read only once, and one that has no writer would be waited for.
  if (std::error_code ignored; std::filesystem::is_other(settings_.token_file, ignored)) {
    is_pipe_ = true;
    if (!last_seen_.empty())
      return absl::InvalidArgumentError(
          "the token file is no longer a regular file, and is not read again");
  }
  const absl::StatusOr<SharedBytes> file = host::ReadFile(settings_.token_file, size_t{64} << 20);
  const std::string seen = file.ok() ? Sha256(file->view()) : file.status().ToString();
  if (std::exchange(last_seen_, seen) == seen) return false;
  NFORGE_RETURN_IF_ERROR(file.status());
  NFORGE_ASSIGN_OR_RETURN(auto tenants, ParseTokens(DecodeText(file->view())));
  const Lock lock(mutex_);
  tenants_ = std::move(tenants);
  return true;
}

absl::StatusOr<Caller> Authenticator::Identify(const Credentials& credentials,
                                               std::string_view default_tenant) const {
  const std::string_view claimed = credentials.claimed_tenant;
  if (!settings_.authenticates()) {
    if (claimed.empty() || IsTenantName(claimed))
      return Caller{std::string(claimed.empty() ? default_tenant : claimed), true};
    return absl::InvalidArgumentError("a tenant's name has up to 64 letters, digits and ._@-");
  }
  std::string tenant(credentials.certificate_name);
  if (!settings_.token_file.empty()) {
    constexpr std::string_view kScheme = "bearer ";
    if (!absl::StartsWithIgnoreCase(credentials.authorization, kScheme))
      return absl::UnauthenticatedError("the server needs a bearer token");
    const std::string digest =
        Sha256(absl::StripAsciiWhitespace(credentials.authorization.substr(kScheme.size())));
    const Lock lock(mutex_);
    const auto found = tenants_.find(digest);
    if (found == tenants_.end()) return absl::UnauthenticatedError("the token is not valid");
    tenant = found->second;
  }
  if (tenant.empty()) return absl::UnauthenticatedError("the client's certificate has no name");
  if (!claimed.empty() && claimed != tenant)
    return absl::PermissionDeniedError("the credentials are not those of the tenant that is named");
  const bool is_administrator = std::ranges::count(settings_.administrators, tenant) > 0;
  return Caller{std::move(tenant), is_administrator};
}

}  // namespace nforge::server
