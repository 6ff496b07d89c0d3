// Prints docs/operators.md from the operator registry and its rules.

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/cpu/kernel_table.h"
#include "core/ops/registry.h"
#include "core/target/general_rules.h"

namespace nforge {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators and diagnostic codes

<!-- Generated: ./bazelw run //core/manual:operators_page > docs/operators.md -->

These are the operators that run on the `imxrt700`'s NPU, in their Edge and ATen spellings. Any other
stays on the CPU. An operator must meet the rules beside it and the
[rules for all operators](#rules-for-all-operators). A rule with a rewrite stops an operator only
where `--rewrites` is below the level shown, or where the rewrite does not cover the case.

## Operators

| Operator | Rules |
|---|---|
)";

std::string RuleTable(std::string_view title, std::span<const Rule* const> rules) {
  std::string text = absl::StrCat(
      "\n## ", title, "\n\n| Code | Rule | Rewrite | What to change |\n|---|---|---|---|\n");
  for (const Rule* rule : rules) {
    const std::string_view level = rule->level == RewriteLevel::kAll ? "`all`: " : "`exact`: ";
    absl::StrAppend(&text, "| `", rule->code, "` | ", rule->Sentence(Targets().front()), " | ",
                    rule->rewrite.empty() ? "" : absl::StrCat(level, rule->rewrite), " | ",
                    rule->advice, " |\n");
  }
  return text;
}

std::string CpuOperators() {
  std::string text =
      "\n## Operators that a .pte can run on the CPU\n\nPer-tensor quantize and dequantize, and "
      "these:\n\n";
  std::string line;
  for (const std::string& name : cpu::OperatorsWithKernels()) {
    if (line.size() + name.size() > 96) absl::StrAppend(&text, std::exchange(line, ""), "\n");
    absl::StrAppend(&line, line.empty() ? "`" : " `", name, "`");
  }
  return absl::StrCat(text, line, "\n");
}

std::string Page() {
  std::string text(kIntroduction);
  std::vector<const Rule*> cited;
  for (const Operator& op : AllOperators()) {
    std::vector<std::string> codes;
    for (const Rule* rule : op.rules) {
      codes.push_back(absl::StrCat("`", rule->code, "`"));
      if (std::ranges::count(cited, rule) + std::ranges::count(rules::kGeneralRules, rule) == 0)
        cited.push_back(rule);
    }
    absl::StrAppend(&text, "| `", absl::StrJoin(op.names, "`, `"), "` | ",
                    absl::StrJoin(codes, ", "), " |\n");
  }
  return text + RuleTable("Rules for single operators", cited) +
         RuleTable("Rules for all operators", rules::kGeneralRules) + CpuOperators();
}

}  // namespace
}  // namespace nforge

int main() { return std::fputs(nforge::Page().c_str(), stdout) < 0 ? 1 : 0; }
