#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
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

void DescribeReason(const Graph& graph, const Target& target, RewriteLevel level,
                    const Violation& violation, v1::Reason& out) {
  const Rule& rule = *violation.rule;
  out.set_code(rule.code);
  out.set_rule(rule.Sentence(target));
  out.set_actual(violation.actual);
  out.set_message(absl::StrCat(out.rule(), " Here ", violation.actual, "."));
  if (!target.assumptions.empty() && IsChipsRule(rule))
    absl::StrAppend(out.mutable_message(), " That rule is the ", DefaultTarget().name,
                    "'s, and only assumed for the ", target.name, ".");
  if (rule.limit != nullptr) out.set_limit(absl::StrCat(target.*rule.limit));
  out.set_advice(rule.advice);
  if (!rule.rewrite.empty() && level < rule.level) {
    absl::StrAppend(out.mutable_advice(), " Or compile with --rewrites=",
                    rule.level == RewriteLevel::kAll ? "all" : "exact", ".");
  }
  if (violation.cause != kNoNode) out.set_caused_by(graph[violation.cause].name);
}

// Root causes, then partitions that lost their work to one, then what is tied to one.
int Precedence(const Violation& violation) {
  if (violation.cause != kNoNode) return 2;
  return violation.rule == &rules::kNoOpPartition ? 1 : 0;
}

}  // namespace

void DescribeFallbacks(const VerifiedGraph& graph, const Target& target, RewriteLevel level,
                       std::vector<Violation> violations, v1::Report& report) {
  std::vector<int64_t> macs(graph.size());
  for (NodeId id = 0; id < graph.size() && !violations.empty(); ++id)
    macs[graph.LeaderOf(id)] += graph.Macs(id);
  for (Violation& violation : violations) {
    violation.node = graph.LeaderOf(violation.node);
    if (violation.cause != kNoNode) violation.cause = graph.LeaderOf(violation.cause);
  }
  std::erase_if(violations,
                [](const Violation& violation) { return violation.cause == violation.node; });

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
    if (!repeated) DescribeReason(graph, target, level, violation, *fallback->add_reasons());
  }
}

}  // namespace nforge::core
