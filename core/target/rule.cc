#include "core/target/rule.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace nforge::core {

std::string Rule::WithFigures(std::string_view text, const Target& target) const {
  const auto value = [&target](int64_t Target::* member) {
    return member != nullptr ? absl::StrCat(target.*member) : "";
  };
  return absl::StrReplaceAll(text, {{"{}", value(limit)}, {"{figure}", value(figure)}});
}

}  // namespace nforge::core
