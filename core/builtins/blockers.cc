#include "core/builtins/blockers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/builtins/float_call.h"

namespace nforge::core::builtins {

namespace {

// A batch norm without running statistics is exported the same in both modes.
bool IsInTrainingMode(const VerifiedGraph& graph, NodeId id) {
  if (graph.op(id) == nullptr) return false;
  const Call call(graph, id, *graph.op(id));
  return call.Bool("train") || (call.Bool("training") && call.Has("running_mean"));
}

}  // namespace

std::string ListBlockers(std::span<const std::string> blockers,
                         std::span<const std::string> before) {
  constexpr size_t kMaxListed = 10;
  std::string text =
      blockers.size() > 1 ? absl::StrCat(blockers.size(), " operators cannot be compiled:") : "";
  for (const std::string& blocker : blockers.first(std::min(blockers.size(), kMaxListed)))
    absl::StrAppend(&text, blockers.size() > 1 ? "\n  " : "", blocker);
  if (blockers.size() > kMaxListed)
    absl::StrAppend(&text, "\n  ... and ", blockers.size() - kMaxListed, " more");
  if (before.empty() || before.size() > 3 * kMaxListed) return text;
  absl::StrAppend(&text, "\nTo compile the part before ", blockers.size() > 1 ? "them" : "it",
                  ", use");
  for (const std::string& name : before)
    absl::StrAppend(&text, " --stop-at '", Printable(name, 1000), "'");
  return text;
}

std::string DescribeBlockers(const VerifiedGraph& graph, const FoldedConstants& constants,
                             const std::vector<bool>& runs, Runtime runtime) {
  std::vector<std::string> blockers, before;
  std::vector<bool> is_blocked(graph.size());
  const auto stop_at = [&](NodeId id) {
    // Only PyTorch's graphs have names for their roundings.
    while (!graph[id].source_op.empty() &&
           (graph.Is(id, Role::kQuantize) || graph.Is(id, Role::kDequantize)))
      id = graph.operands[id][0];
    if (graph[id].kind == Node::kCall && std::ranges::count(before, graph[id].name) == 0)
      before.emplace_back(graph[id].name);
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool needs_kernel = runs[id] && graph.IsComputing(id) && node.op != kCarriedOp;
    const std::string why = needs_kernel ? WhyNoKernel(graph, id, constants, runtime) : "";
    // Cutting the model before such a layer would be the wrong remedy.
    if (!why.empty() && IsInTrainingMode(graph, id))
      return absl::StrCat("node ", Quoted(node.name),
                          ": the model was exported in training mode. Call model.eval() before "
                          "exporting");
    if (!why.empty())
      blockers.push_back(absl::StrCat("node ", Quoted(node.name), ": the CPU needs a kernel for ",
                                      Printable(node.shown_op()), ", and ", Printable(why, 1000)));
    is_blocked[id] = !why.empty() || std::ranges::any_of(graph.operands[id],
                                                         [&](NodeId x) { return is_blocked[x]; });
    if (!is_blocked[id] || node.results.empty()) continue;
    for (const NodeId operand : graph.operands[id]) {
      if (!is_blocked[operand] && !graph[operand].is_static && before.size() < 100)
        stop_at(operand);
    }
  }
  for (const NodeId id : graph.outputs) {
    if (!is_blocked[id] && !before.empty()) stop_at(id);
  }
  return blockers.empty() ? "" : ListBlockers(blockers, before);
}

}  // namespace nforge::core::builtins
