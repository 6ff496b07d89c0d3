#include "host/documents/wording.h"

#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"

namespace nforge {

std::string FormatSeconds(double seconds) {
  const auto [value, unit] = seconds < 1e-3 ? std::pair(1e6 * seconds, "us")
                             : seconds < 1  ? std::pair(1e3 * seconds, "ms")
                                            : std::pair(seconds, "s");
  return absl::StrFormat("%.*f %s", value < 10 ? 1 : 0, value, unit);
}

std::string FormatCount(uint64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e9) return absl::StrFormat("%.1f G", value / 1e9);
  if (value >= 1e6) return absl::StrFormat("%.1f M", value / 1e6);
  return value >= 1e4 ? absl::StrFormat("%.1f k", value / 1e3) : absl::StrCat(count);
}

std::string FormatShare(uint64_t part, uint64_t whole) {
  return absl::StrCat(
      std::floor(1000 * static_cast<double>(part) / static_cast<double>(whole)) / 10, "%");
}

std::string Locate(const std::string& node, const neutron::v1::Origin& origin) {
  std::vector<std::string> parts;
  if (!origin.module().empty()) parts.push_back(Printable(origin.module()));
  if (!origin.file().empty())
    parts.push_back(absl::StrCat(Printable(origin.file()), ":", origin.line()));
  return parts.empty() ? Printable(node)
                       : absl::StrCat(Printable(node), " (", absl::StrJoin(parts, ", "), ")");
}

}  // namespace nforge
