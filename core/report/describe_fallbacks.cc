#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/report/describe.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// The general rules are the compiler's own, but for those with a limit and one more.
bool IsChipsRule(const Rule& rule) {
  return rule.limit != nullptr || &rule == &rules::kMatmulZeroPoint ||
         std::ranges::count(rules::kGeneralRules, &rule) == 0;
}

std::string AsSentence(std::string_view words) {
  std::string sentence = absl::StrCat(words, ".");
  sentence[0] = absl::ascii_toupper(sentence[0]);
  return sentence;
}

std::string MessageOf(const Target& target, const Violation& violation) {
  const Rule& rule = *violation.rule;
  std::string message = rule.is_self_evident
                            ? AsSentence(violation.actual)
                            : absl::StrCat(rule.Sentence(target), " Here ", violation.actual, ".");
  if (!target.assumptions.empty() && IsChipsRule(rule))
    absl::StrAppend(&message, " That rule is the ", DefaultTarget().name,
                    "'s, and only assumed for the ", target.name, ".");
  return message;
}

std::string AdviceOn(const Rule& rule, RewriteLevel helpful, bool own_quantizer, bool splits_npu) {
  const std::string rewrites =
      helpful == RewriteLevel::kNone
          ? ""
          : absl::StrCat("--rewrites=", helpful == RewriteLevel::kAll ? "all." : "exact.");
  if (own_quantizer && rule.advises_quantizer) {
    return rewrites.empty() ? "The operator cannot be quantized in this form. Replace it with "
                              "operators from docs/operators.md."
                            : absl::StrCat("Compile with ", rewrites);
  }
  std::string advice(rule.advice);
  if (!rewrites.empty()) absl::StrAppend(&advice, " Or compile with ", rewrites);
  if (&rule == &rules::kUnsupportedOperator && splits_npu)
    advice += " Or move it to the start or the end of the model, where it splits no partition.";
  return advice;
}

// Whether the NPU computes both something that a node depends on and something that depends on it.
std::vector<bool> FindSplittingNodes(const VerifiedGraph& graph, const CpuProgram& cpu) {
  const auto on_npu = [&](NodeId id) { return graph.IsComputing(id) && !cpu.runs[id]; };
  std::vector<bool> is_after(graph.size()), is_before(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    is_after[id] =
        std::ranges::any_of(graph.operands[id], [&](NodeId x) { return is_after[x] || on_npu(x); });
  for (NodeId id = graph.size() - 1; id >= 0; --id)
    is_before[id] =
        std::ranges::any_of(graph.users[id], [&](NodeId x) { return is_before[x] || on_npu(x); });
  for (NodeId id = 0; id < graph.size(); ++id) is_after[id] = is_after[id] && is_before[id];
  return is_after;
}

// An operator that cannot be quantized has float tensors for that reason, so they are no second
// cause. Our quantizer also leaves its neighbours in float because of it.
void DropConsequences(const Graph& graph, std::vector<Violation>& violations) {
  std::vector<bool> is_hopeless(graph.size()), follows_one(graph.size());
  for (const auto& [node, rule, actual, cause] : violations) {
    if (rule == &rules::kUnsupportedOperator || rule == &rules::kCarried ||
        rule == &rules::kKeptInFloat)
      is_hopeless[node] = true;
  }
  for (const auto& [node, rule, actual, cause] : violations) {
    if (graph.own_quantizer && cause != kNoNode && is_hopeless[cause]) follows_one[node] = true;
  }
  std::erase_if(violations, [&](const Violation& violation) {
    const auto& [node, rule, actual, cause] = violation;
    const bool at_edge = rule == &rules::kFloatInput || rule == &rules::kFloatOutput;
    return is_hopeless[node] ? at_edge || rule == &rules::kFloatNeighbour
                             : at_edge && follows_one[node];
  });
}

// A call such as full_like reads a tensor and yet is spelled as a constant. A reader of the report
// would miss it on both sides.
void AddSpelledConstants(const VerifiedGraph& graph, const CpuProgram& cpu,
                         std::vector<Violation>& violations) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is_static || node.leader != id || !node.source_op.starts_with("aten.")) continue;
    const auto reader = std::ranges::find_if(
        graph.users[id], [&](NodeId user) { return graph.IsComputing(user) && cpu.runs[user]; });
    if (reader != graph.users[id].end())
      violations.push_back({id, &rules::kFloatNeighbour,
                            absl::StrCat("it is a constant for ", Quoted(graph[*reader].name)),
                            *reader});
  }
}

// Root causes, then partitions that lost their work to one, then what is tied to one.
int Precedence(const Violation& violation) {
  if (violation.cause != kNoNode) return 2;
  return violation.rule == &rules::kNoOpPartition ? 1 : 0;
}

}  // namespace

void DescribeFallbacks(const VerifiedGraph& graph, const CpuProgram& cpu, const Target& target,
                       std::span<const RewriteLevel> helpful_levels,
                       std::vector<Violation> violations, v1::Report& report) {
  if (violations.empty()) return;
  AddSpelledConstants(graph, cpu, violations);
  std::vector<int64_t> macs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) macs[graph.LeaderOf(id)] += graph.Macs(id);
  for (Violation& violation : violations) {
    violation.node = graph.LeaderOf(violation.node);
    if (violation.cause != kNoNode) violation.cause = graph.LeaderOf(violation.cause);
  }
  std::erase_if(violations,
                [](const Violation& violation) { return violation.cause == violation.node; });
  DropConsequences(graph, violations);
  const std::vector<bool> splits_npu = FindSplittingNodes(graph, cpu);

  std::vector<int> rank(graph.size(), 2);
  for (const Violation& violation : violations)
    rank[violation.node] = std::min(rank[violation.node], Precedence(violation));
  std::ranges::stable_sort(violations, {}, [&rank](const Violation& v) {
    return std::tuple(rank[v.node], v.node, Precedence(v));
  });

  // An operator with thousands of operands can break one rule thousands of times.
  constexpr int kMaxReasons = 32;
  v1::Fallback* fallback = nullptr;
  NodeId previous = kNoNode;
  for (const Violation& violation : violations) {
    if (std::exchange(previous, violation.node) != violation.node || fallback == nullptr) {
      fallback = report.add_fallbacks();
      fallback->set_node(graph[violation.node].name);
      fallback->set_op(graph[violation.node].shown_op());
      fallback->set_macs(macs[violation.node]);
    }
    const bool repeated = std::ranges::any_of(fallback->reasons(), [&](const v1::Reason& reason) {
      return reason.code() == violation.rule->code &&
             (reason.actual() == violation.actual || fallback->reasons_size() >= kMaxReasons);
    });
    if (repeated) continue;
    const Rule& rule = *violation.rule;
    v1::Reason& reason = *fallback->add_reasons();
    reason.set_code(rule.code);
    reason.set_rule(rule.Sentence(target));
    reason.set_actual(violation.actual);
    reason.set_message(MessageOf(target, violation));
    if (rule.limit != nullptr) reason.set_limit(absl::StrCat(target.*rule.limit));
    reason.set_advice(AdviceOn(rule, helpful_levels[violation.node], graph.own_quantizer,
                               splits_npu[violation.node]));
    if (&rule == &rules::kUnsupportedOperator && graph.is_output[violation.node] &&
        absl::StrContains(graph[violation.node].op, "log_softmax"))
      reason.set_advice(
          "As the last layer it splits no partition. Remove it if you need only the top class.");
    if (violation.cause != kNoNode) reason.set_caused_by(graph[violation.cause].name);
  }
}

void ExplainFloatLayers(const google::protobuf::RepeatedPtrField<v1::Fallback>& causes,
                        v1::Report& report) {
  absl::flat_hash_map<std::string_view, const v1::Reason*> cause_of;
  for (const v1::Fallback& layer : causes) cause_of[layer.node()] = &layer.reasons(0);
  for (v1::Fallback& fallback : *report.mutable_fallbacks()) {
    const v1::Reason* cause = cause_of[fallback.node()];
    for (v1::Reason& reason : *fallback.mutable_reasons()) {
      if (cause == nullptr || reason.code() != rules::kKeptInFloat.code) continue;
      reason.MergeFrom(*cause);
      reason.set_message(AsSentence(cause->actual()));
    }
  }
}

}  // namespace nforge::core
