#include "core/report/budgets.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/report/describe.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

// A status must fit gRPC's 8 KB of metadata.
constexpr size_t kMaxBlamed = 5;

void AppendRest(std::string& message, size_t total) {
  if (total > kMaxBlamed) absl::StrAppend(&message, "\n  and ", total - kMaxBlamed, " more");
}

std::string ModuleOf(const v1::Graph* source, std::string_view node) {
  if (source == nullptr) return "";
  const auto found = std::ranges::find(source->nodes(), node, &v1::Node::name);
  if (found == source->nodes().end() || found->origin().module().empty()) return "";
  return absl::StrCat(" in ", Printable(found->origin().module(), 100));
}

// Words the causes of missed budgets, and gathers them for the report.
class Blame {
 public:
  Blame(v1::Report& own, const v1::Graph* source, v1::MissedBudget& missed)
      : own_(own), source_(source), missed_(missed) {}

  const v1::Graph* source() const { return source_; }

  // All layers whose figure is above `threshold`, or without one the largest few.
  std::string Layers(std::string_view heading, uint64_t (v1::Layer::*figure)() const,
                     uint64_t threshold = 0) {
    std::vector<v1::Layer*> layers;
    for (v1::Partition& partition : *own_.mutable_partitions()) {
      for (v1::Layer& layer : *partition.mutable_layers()) {
        if ((layer.*figure)() > threshold && layer.op() != "RESHAPE") layers.push_back(&layer);
      }
    }
    if (layers.empty()) return "";
    const char* field = figure == &v1::Layer::weight_bytes ? "weight_bytes" : "scratch_bytes";
    if (std::ranges::count(missed_.figures(), field) == 0) missed_.add_figures(field);
    std::ranges::stable_sort(layers, std::greater(), figure);
    std::string text = absl::StrCat(" ", heading, ":");
    // The strips of a layer are listed once.
    absl::flat_hash_map<std::pair<std::string_view, std::string_view>, size_t> listed;
    for (v1::Layer* layer : layers) {
      const auto [entry, is_new] = listed.try_emplace({layer->node(), layer->op()}, listed.size());
      const bool is_among_worst = entry->second < kMaxBlamed;
      if (is_among_worst || threshold > 0) {
        layer->set_blamed(true);
        Node(layer->node());
      }
      if (!is_new || !is_among_worst) continue;
      absl::StrAppend(&text, "\n  ", Printable(layer->node(), 100),
                      ModuleOf(source_, layer->node()), " (", layer->op(), " to [",
                      absl::StrJoin(layer->shape(), ", "), "]): ", FormatBytes((layer->*figure)()));
    }
    if (threshold > 0) AppendRest(text, listed.size());
    return text;
  }

  std::string Fallbacks(const v1::Report& report) {
    std::string text;
    for (int i = 0; i < report.fallbacks_size(); ++i) {
      const v1::Fallback& fallback = report.fallbacks(i);
      Node(fallback.node());
      if (std::cmp_less(i, kMaxBlamed))
        absl::StrAppend(&text, "\n  ", Printable(fallback.node(), 100), ": ",
                        Printable(fallback.reasons(0).message(), 300));
    }
    AppendRest(text, report.fallbacks_size());
    return text;
  }

  void Node(const std::string& name) {
    if (nodes_.insert(name).second) missed_.add_nodes(name);
  }

 private:
  v1::Report& own_;
  const v1::Graph* source_;
  v1::MissedBudget& missed_;
  absl::flat_hash_set<std::string_view> nodes_;
};

std::string Amount(const v1::MemoryMap::Size& size) {
  return absl::StrCat(size.exact() ? "" : "an estimated ", size.bytes(), " bytes");
}

constexpr std::string_view kShrinkWeights = "Give the largest layers fewer channels or features.";
constexpr std::string_view kShrinkActivations =
    "Use a smaller input, or fewer channels or an earlier stride in these layers.";
constexpr std::string_view kFetchConstants =
    "With NXP's converter, --fetch-constants-to-sram keeps the payloads in flash.";

// In the words of the summary's memory map.
std::string PartsOfSram(const v1::Report& report) {
  const v1::MemoryMap& memory = report.memory();
  const std::string payloads = FormatBytes(memory.payloads().bytes()) + " of payloads",
                    planned = FormatBytes(memory.planned_buffer().bytes());
  if (report.has_whole_model() && !report.has_microcode())
    return absl::StrCat(payloads, " and an arena of ", planned);
  return absl::StrCat(payloads, ", a planned buffer of ", planned, " and a temporary pool of ",
                      FormatBytes(memory.temporary_pool().bytes()));
}

// What to change, by which part of the SRAM is the largest.
std::string AdviseOnSram(const v1::Report& report, const v1::CompileOptions& options,
                         Blame& blame) {
  const v1::MemoryMap& memory = report.memory();
  const uint64_t payloads = memory.payloads().bytes(), planned = memory.planned_buffer().bytes(),
                 pool = memory.temporary_pool().bytes();
  std::string advice = payloads > 0 ? absl::StrCat(kFetchConstants, " ") : "";
  if (payloads >= std::max(planned, pool)) {
    return absl::StrCat(advice, kShrinkWeights,
                        blame.Layers("Those are", &v1::Layer::weight_bytes));
  }
  if (pool >= planned) {
    return absl::StrCat(advice, kShrinkActivations,
                        blame.Layers("The largest are", &v1::Layer::scratch_bytes));
  }
  absl::StrAppend(&advice, report.has_whole_model() ? "The arena" : "The planned buffer",
                  " holds the inputs, the outputs and the CPU's tensors. ",
                  options.quantized_io() || blame.source() == nullptr
                      ? "Use a smaller input."
                      : "Use --quantized-io, or a smaller input.");
  if (report.fallbacks().empty()) return advice;
  const std::string& first = report.fallbacks(0).node();
  blame.Node(first);
  return absl::StrCat(advice, " Or replace what runs on the CPU, from ", Printable(first, 100),
                      ModuleOf(blame.source(), first), " on.");
}

}  // namespace

Needs NeedsOf(const v1::Report& report) {
  const v1::Totals& totals = report.totals();
  if (!report.has_microcode())
    return {totals.weight_bytes() + totals.cpu_constant_bytes(), totals.scratch_bytes()};
  Needs needs = {totals.cpu_constant_bytes() + report.converted_model().bytes()};
  const auto add = [&needs](const v1::Microcode& microcode) {
    needs.sram = std::max(needs.sram, microcode.scratch_bytes() + microcode.sram_weight_bytes());
  };
  for (const v1::Partition& partition : report.partitions()) {
    needs.flash += partition.payload_bytes();
    add(partition.microcode());
  }
  std::ranges::for_each(report.converted_model().neutron_graphs(), add);
  return needs;
}

void WarnOfTotals(const v1::CompileOptions& options, v1::Report& report) {
  const v1::MemoryMap memory = report.memory();
  const auto warn_over = [&](const v1::MemoryMap::Size& total, uint64_t part_budget,
                             uint64_t total_budget, std::string_view kind, std::string_view part) {
    if (part_budget == 0 || total_budget > 0 || total.bytes() <= part_budget) return;
    AddWarning(report, absl::StrCat("total_", kind),
               absl::StrCat("--max-", kind, " holds only ", part, ". The model takes ",
                            Amount(total), " in all, which is over ", part_budget, ". --max-total-",
                            kind, " holds that total."));
  };
  warn_over(memory.flash(), options.max_flash_bytes(), options.max_total_flash_bytes(), "flash",
            "the constants and the microcode");
  warn_over(memory.sram(), options.max_sram_bytes(), options.max_total_sram_bytes(), "sram",
            "the NPU's scratch");
  if (memory.chip_sram_bytes() == 0 || memory.sram().bytes() <= memory.chip_sram_bytes()) return;
  AddWarning(
      report, "chip_sram",
      absl::StrCat("The model takes ", FormatBytes(memory.sram().bytes()), " of SRAM, and the ",
                   options.target(), " has ", FormatBytes(memory.chip_sram_bytes()), ". ",
                   memory.payloads().bytes() > 0 ? kFetchConstants : "Use a smaller input."));
}

std::optional<v1::MissedBudget> FindMissedBudget(const v1::Report& report, v1::Report& own,
                                                 const v1::CompileOptions& options,
                                                 const v1::Graph* source) {
  v1::MissedBudget missed;
  Blame blame(own, source, missed);
  const v1::Totals& totals = report.totals();
  std::vector<std::string> misses;
  if (const uint32_t on_cpu = totals.computing_nodes() - totals.delegated_nodes();
      options.require_full_delegation() && on_cpu > 0) {
    misses.push_back(absl::StrCat("full delegation is required, but the CPU is left with ",
                                  Counted(on_cpu, "operator"), ":", blame.Fallbacks(report)));
  }
  const Needs needs = NeedsOf(report);
  if (options.max_flash_bytes() > 0 && needs.flash > options.max_flash_bytes()) {
    misses.push_back(
        absl::StrCat("the constants ", report.has_microcode() ? "and the microcode " : "", "take ",
                     needs.flash, " bytes of flash (", totals.cpu_constant_bytes(),
                     " for the CPU), over the budget of ", options.max_flash_bytes(), ". ",
                     kShrinkWeights, blame.Layers("Those are", &v1::Layer::weight_bytes)));
  }
  if (const uint64_t budget = options.max_sram_bytes(); budget > 0 && needs.sram > budget) {
    const bool by_estimate = totals.scratch_bytes() > budget;
    misses.push_back(
        absl::StrCat("the NPU needs ", report.has_microcode() ? "" : "an estimated ", needs.sram,
                     " bytes of SRAM, over the budget of ", budget, ". ", kShrinkActivations,
                     blame.Layers(by_estimate ? "The layers that exceed it" : "The largest layers",
                                  &v1::Layer::scratch_bytes, by_estimate ? budget : 0)));
  }
  const v1::MemoryMap& memory = report.memory();
  if (const uint64_t budget = options.max_total_flash_bytes();
      budget > 0 && memory.flash().bytes() > budget) {
    const uint64_t rest = memory.flash().bytes() - std::min(needs.flash, memory.flash().bytes());
    misses.push_back(absl::StrCat(
        "the program takes ", Amount(memory.flash()), " of flash, over the budget of ", budget,
        ". ",
        rest > needs.flash ? "Most of it describes the operators, so use fewer of them, such as a "
                             "cell instead of an unrolled layer. "
                           : "",
        kShrinkWeights, blame.Layers("Those are", &v1::Layer::weight_bytes)));
  }
  if (const uint64_t budget = options.max_total_sram_bytes();
      budget > 0 && memory.sram().bytes() > budget) {
    misses.push_back(absl::StrCat("the model takes ", Amount(memory.sram()),
                                  " of SRAM, over the budget of ", budget, ": ",
                                  PartsOfSram(report), ". ", AdviseOnSram(report, options, blame)));
  }
  if (misses.empty()) return std::nullopt;
  missed.set_message(absl::StrJoin(misses, "\n"));
  return missed;
}

bool TellsOfMissedBudget(std::string_view error) {
  return absl::StrContains(error, " over the budget of ");
}

}  // namespace nforge::core
