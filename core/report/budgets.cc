#include "core/report/budgets.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

// A status must fit gRPC's 8 KB of metadata.
constexpr size_t kMaxBlamed = 5;

void AppendRest(std::string& message, size_t total) {
  if (total > kMaxBlamed) absl::StrAppend(&message, "\n  and ", total - kMaxBlamed, " more");
}

// The layers whose figure is above `threshold`, largest first.
std::string BlameLayers(const v1::Report& report, std::string_view heading,
                        uint64_t (v1::Layer::*figure)() const, uint64_t threshold) {
  std::vector<const v1::Layer*> layers;
  for (const v1::Partition& partition : report.partitions()) {
    for (const v1::Layer& layer : partition.layers()) {
      if ((layer.*figure)() > threshold) layers.push_back(&layer);
    }
  }
  if (layers.empty()) return "";
  std::ranges::stable_sort(layers, std::greater(), figure);
  std::string text = absl::StrCat(". ", heading, ":");
  for (size_t i = 0; i < std::min(layers.size(), kMaxBlamed); ++i) {
    absl::StrAppend(&text, "\n  ", Printable(layers[i]->node(), 100), " (", layers[i]->op(),
                    "): ", FormatBytes((layers[i]->*figure)()));
  }
  AppendRest(text, layers.size());
  return text;
}

std::string BlameFallbacks(const v1::Report& report) {
  std::string text;
  for (int i = 0; i < std::min<int>(report.fallbacks_size(), kMaxBlamed); ++i) {
    const v1::Fallback& fallback = report.fallbacks(i);
    absl::StrAppend(&text, "\n  ", Printable(fallback.node(), 100), ": ",
                    Printable(fallback.reasons(0).message(), 300));
  }
  AppendRest(text, report.fallbacks_size());
  return text;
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

absl::Status CheckBudgets(const v1::Report& report, const v1::CompileOptions& options) {
  const v1::Totals& totals = report.totals();
  std::vector<std::string> misses;
  if (const uint32_t on_cpu = totals.computing_nodes() - totals.delegated_nodes();
      options.require_full_delegation() && on_cpu > 0) {
    misses.push_back(absl::StrCat("full delegation is required, but the CPU is left with ",
                                  Counted(on_cpu, "operator"), ":", BlameFallbacks(report)));
  }
  const Needs needs = NeedsOf(report);
  if (options.max_flash_bytes() > 0 && needs.flash > options.max_flash_bytes()) {
    misses.push_back(
        absl::StrCat("the constants ", report.has_microcode() ? "and the microcode " : "", "take ",
                     needs.flash, " bytes of flash (", totals.cpu_constant_bytes(),
                     " for the CPU), over the budget of ", options.max_flash_bytes(),
                     BlameLayers(report, "The largest layers", &v1::Layer::weight_bytes, 0)));
  }
  if (const uint64_t budget = options.max_sram_bytes(); budget > 0 && needs.sram > budget) {
    const bool by_estimate = totals.scratch_bytes() > budget;
    misses.push_back(absl::StrCat(
        "the NPU needs ", report.has_microcode() ? "" : "an estimated ", needs.sram,
        " bytes of SRAM, over the budget of ", budget,
        BlameLayers(report, by_estimate ? "The layers that exceed it" : "The largest layers",
                    &v1::Layer::scratch_bytes, by_estimate ? budget : 0)));
  }
  return misses.empty() ? absl::OkStatus()
                        : absl::FailedPreconditionError(absl::StrJoin(misses, "\n"));
}

}  // namespace nforge
