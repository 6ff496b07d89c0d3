#include "core/driver/memory_fit.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/report/budgets.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// With a converter, each plan is a conversion.
constexpr int kMaxAimedPlans = 3;
// No partition meets it, so each gets the least scratch that it can.
constexpr int64_t kLeastScratch = 1;
// The last resorts, as shares of the scratch without strips. They do not depend on the budget, so
// a budget of what one of them takes is met. The least scratch may well not be the least total,
// because each operator adds to the payloads.
constexpr double kLastShares[] = {1.0 / 3, 1.0 / 8, 1.0 / 20, 0};
constexpr int kLastResorts = std::size(kLastShares);

// Neutron-S tiles by itself.
bool MayTile(const v1::CompileOptions& options) {
  return FamilyOf(options.target()) == NpuFamily::kNeutronC &&
         options.rewrites() != v1::REWRITES_NONE;
}

v1::MemoryPlan PlanOf(const v1::Report& untiled, const v1::Report& report) {
  int64_t macs = 0, operators = 0;
  for (const auto& [side, sign] : {std::pair(&report, 1), {&untiled, -1}}) {
    for (const v1::Partition& partition : side->partitions()) {
      macs += sign * static_cast<int64_t>(partition.macs());
      operators += int64_t{sign} * partition.layers_size();
    }
  }
  v1::MemoryPlan plan;
  plan.set_scratch_bytes(report.totals().scratch_bytes());
  plan.set_estimated_npu_seconds(report.totals().estimated_npu_seconds());
  plan.set_added_macs(std::max<int64_t>(macs, 0));
  plan.set_added_operators(std::max<int64_t>(operators, 0));
  return plan;
}

void DescribeBefore(const v1::Report& untiled, v1::Tiling& tiling) {
  absl::flat_hash_map<std::string_view, v1::Tiling::Node*> nodes;
  for (const v1::Partition& partition : untiled.partitions()) {
    for (const v1::Layer& layer : partition.layers()) {
      tiling.add_scratch_bytes_before(layer.scratch_bytes());
      v1::Tiling::Node*& node = nodes[layer.node()];
      if (node == nullptr) (node = tiling.add_nodes_before())->set_node(layer.node());
      node->set_operators(node->operators() + 1);
      node->set_macs(node->macs() + layer.macs());
      node->set_scratch_bytes(std::max(node->scratch_bytes(), layer.scratch_bytes()));
      node->set_estimated_seconds(node->estimated_seconds() + layer.estimated_seconds());
    }
  }
}

}  // namespace

bool MemoryFit::Tighten(const v1::Report& own, const v1::Report& final) {
  const uint64_t sram = NeedsOf(final).sram, total = final.memory().sram().bytes(),
                 estimate = own.totals().scratch_bytes();
  if (sram < least_sram_) {
    least_sram_ = sram;
    strips_lower_sram_ = goal_.bytes > 0;
  }
  const auto excess = [](uint64_t bytes, uint64_t budget) {
    return budget > 0 && bytes > budget ? static_cast<double>(bytes - budget) : 0;
  };
  const double over_sram = excess(sram, options_.max_sram_bytes()),
               over_total = excess(total, options_.max_total_sram_bytes());
  if ((tries_ == 0 || resorts_ > 0) && total < least_total_) {
    least_total_ = total;
    strips_lower_total_ = goal_.bytes > 0;
    goal_of_least_total_ = over_sram == 0 ? std::optional(goal_) : std::nullopt;
  }
  if (over_sram + over_total == 0 || !MayTile(options_) || own.partitions().empty()) return false;
  if (resorts_ == kLastResorts) return over_total > 0 && ReturnToLeastTotal(total);
  // A goal that was missed has given the least scratch already.
  const bool is_stuck = tries_ > 0 && !goal_.counts_views &&
                        (std::cmp_greater(estimate, goal_.bytes) || estimate == last_scratch_);
  const bool has_total = options_.max_total_sram_bytes() > 0;
  if (is_stuck && !has_total) return false;
  if (tries_++ == 0) untiled_ = own;
  last_scratch_ = estimate;

  // Where the converter needs more than we estimate, the goal shrinks alike.
  const double share = std::min(static_cast<double>(estimate) / static_cast<double>(sram), 1.0);
  double bytes = (static_cast<double>(sram) - std::max(over_sram, over_total)) * share;
  if (over_total > 0 && final.has_whole_model() && !final.has_microcode()) {
    goal_.counts_views = true;
    bytes = static_cast<double>(final.whole_model().planned_bytes()) - over_total;
    if (options_.max_sram_bytes() > 0)
      bytes = std::min(bytes, static_cast<double>(options_.max_sram_bytes()));
  }
  if (goal_.bytes > 0) bytes = std::min(bytes, 0.97 * static_cast<double>(goal_.bytes));
  if (is_stuck || resorts_ > 0 || tries_ > kMaxAimedPlans || !(bytes > kLeastScratch)) {
    resorts_ = has_total ? resorts_ + 1 : kLastResorts;
    bytes = kLastShares[resorts_ - 1] * static_cast<double>(untiled_.totals().scratch_bytes());
  }
  goal_.bytes = std::max<int64_t>(std::llround(bytes), kLeastScratch);
  return true;
}

bool MemoryFit::ReturnToLeastTotal(uint64_t total) {
  if (!goal_of_least_total_ || total == least_total_) return false;
  goal_ = *goal_of_least_total_;
  goal_of_least_total_.reset();
  return true;
}

absl::Status MemoryFit::Conclude(v1::Report& own, CompileResult& result,
                                 const v1::Graph* source) const {
  v1::Report& final = result.report;
  const v1::MemoryPlan plan = PlanOf(untiled_, own);
  if (tries_ > 0 && plan.added_operators() > 0) {
    v1::Tiling& tiling = *final.mutable_tiling();
    *tiling.mutable_plan() = plan;
    DescribeBefore(untiled_, tiling);
  }
  std::optional<v1::MissedBudget> missed = FindMissedBudget(final, own, options_, source);
  if (!missed) {
    WarnOfTotals(options_, final);
    return absl::OkStatus();
  }
  const auto add_least = [&](std::string_view flag, uint64_t budget, uint64_t least,
                             bool in_strips) {
    if (tries_ == 0 || budget == 0 || least <= budget) return;
    absl::StrAppend(missed->mutable_message(),
                    in_strips ? "\nWith layers in strips, " : "\nStrips would not help: ",
                    "the least that fits is ", flag, "=", least, ".");
  };
  add_least("--max-sram", options_.max_sram_bytes(), least_sram_, strips_lower_sram_);
  add_least("--max-total-sram", options_.max_total_sram_bytes(), least_total_, strips_lower_total_);
  if (!options_.report_missed_budgets()) return absl::FailedPreconditionError(missed->message());

  *final.mutable_missed_budget() = *std::move(missed);
  // The message names modules, which the cache's key leaves out.
  result.repeatable = false;
  if (&own != &final) {
    // A converted model has no layers to point at, so it gets those that it was made from.
    *final.mutable_partitions() = own.partitions();
    for (v1::Partition& partition : *final.mutable_partitions()) partition.clear_litert();
    // The CPU's nodes must be those between these partitions, unless they are what is blamed.
    const bool blames_cpu = options_.require_full_delegation() && !final.fallbacks().empty();
    if (!own.partitions().empty() && !blames_cpu) {
      *final.mutable_fallbacks() = own.fallbacks();
      *final.mutable_totals() = own.totals();
    }
  }
  return absl::OkStatus();
}

absl::Status TilesDoNotConvert(std::string_view failure) {
  return absl::FailedPreconditionError(absl::StrCat(
      "the model is over the budget of SRAM, and does not convert with layers in strips: ",
      failure));
}

absl::Status ExplainMemory(const VerifiedGraph& graph, const v1::CompileOptions& options,
                           Pipeline& pipeline, v1::Report& report) {
  if (!options.explain_memory()) return absl::OkStatus();
  NFORGE_ASSIGN_OR_RETURN(const Plan untiled, MakePlan(graph, options, {}, pipeline));
  const v1::Report& first = untiled.result.report;
  *report.add_memory_plans() = PlanOf(first, first);
  // Each plan is to take two thirds of the one before, until one cannot.
  for (uint64_t last = first.totals().scratch_bytes(); MayTile(options) && last > 1;) {
    const auto goal = static_cast<int64_t>(last * 2 / 3);
    NFORGE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph, options, {}, pipeline, {goal}));
    const v1::MemoryPlan described = PlanOf(first, plan.result.report);
    if (described.scratch_bytes() < last) *report.add_memory_plans() = described;
    last = described.scratch_bytes();
    if (std::cmp_greater(last, goal)) break;
  }
  return absl::OkStatus();
}

}  // namespace nforge::core
