#include "core/target/rule.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace nforge::core {

std::string Rule::Sentence(const Target& target) const {
  if (limit == nullptr) return std::string(sentence);
  return absl::StrReplaceAll(sentence, {{"{}", absl::StrCat(target.*limit)}});
}

}  // namespace nforge::core
