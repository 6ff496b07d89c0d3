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
std::string BlameLayers(const v1::Report& report, uint64_t (v1::Layer::*figure)() const,
                        uint64_t threshold) {
  std::vector<const v1::Layer*> layers;
  for (const v1::Partition& partition : report.partitions()) {
    for (const v1::Layer& layer : partition.layers()) {
      if ((layer.*figure)() > threshold) layers.push_back(&layer);
    }
  }
  std::ranges::stable_sort(layers, std::greater(), figure);
  std::string text;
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

absl::Status CheckBudgets(const v1::Report& report, const v1::CompileOptions& options) {
  const v1::Totals& totals = report.totals();
  std::vector<std::string> misses;
  if (const uint32_t on_cpu = totals.computing_nodes() - totals.delegated_nodes();
      options.require_full_delegation() && on_cpu > 0) {
    misses.push_back(absl::StrCat("full delegation is required, but the CPU is left with ",
                                  Counted(on_cpu, "operator"), ":", BlameFallbacks(report)));
  }
  if (const uint64_t flash = totals.weight_bytes() + totals.cpu_constant_bytes();
      options.max_flash_bytes() > 0 && flash > options.max_flash_bytes()) {
    misses.push_back(
        absl::StrCat("the constants take ", flash, " bytes of flash (", totals.cpu_constant_bytes(),
                     " for the CPU), over the budget of ", options.max_flash_bytes(),
                     ". The largest layers:", BlameLayers(report, &v1::Layer::weight_bytes, 0)));
  }
  if (options.max_sram_bytes() > 0 && totals.scratch_bytes() > options.max_sram_bytes()) {
    misses.push_back(
        absl::StrCat("the NPU needs an estimated ", totals.scratch_bytes(),
                     " bytes of SRAM, over the budget of ", options.max_sram_bytes(),
                     ". The layers that exceed it:",
                     BlameLayers(report, &v1::Layer::scratch_bytes, options.max_sram_bytes())));
  }
  return misses.empty() ? absl::OkStatus()
                        : absl::FailedPreconditionError(absl::StrJoin(misses, "\n"));
}

}  // namespace nforge
