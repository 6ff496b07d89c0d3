#include "core/passes/legalize/keep_on_cpu.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/text.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

// "aten.add.Tensor" is also "aten.add", "add.Tensor" and "add".
bool NamesOperator(std::string_view pattern, std::string_view op) {
  for (const std::string_view name : {op, op.substr(op.find('.') + 1)}) {
    if (name.starts_with(pattern) && (name.size() == pattern.size() || name[pattern.size()] == '.'))
      return true;
  }
  return false;
}

}  // namespace

KeptNodes FindKeptNodes(const VerifiedGraph& graph, const KeepOnCpu& patterns) {
  KeptNodes kept;
  std::vector<bool> is_kept(graph.size());
  const auto apply = [&](const std::string& pattern, std::string_view what, const auto& matches) {
    bool matched = false;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!graph.IsComputing(id) || !matches(graph[id])) continue;
      matched = true;
      if (!is_kept[id])
        kept.violations.push_back({id, &rules::kKeptByRequest,
                                   absl::StrCat("it is kept on the CPU as asked, since its ", what,
                                                " matches ", Quoted(pattern))});
      is_kept[id] = true;
    }
    if (!matched) kept.unmatched_patterns.push_back(pattern);
  };
  for (const std::string& pattern : patterns.name_parts) {
    const std::string part = absl::StrReplaceAll(pattern, {{"::", "_"}});
    apply(pattern, "name", [&part](const Node& node) {
      return absl::StrContains(node.name, part) || absl::StrContains(node.module, part);
    });
  }
  for (const std::string& pattern : patterns.operators) {
    const std::string name = absl::StrReplaceAll(pattern, {{"::", "."}});
    apply(pattern, "operator",
          [&name](const Node& node) { return NamesOperator(name, node.shown_op()); });
  }
  return kept;
}

}  // namespace nforge::core
