#ifndef NFORGE_CORE_REPORT_BUDGETS_H_
#define NFORGE_CORE_REPORT_BUDGETS_H_

#include <optional>
#include <string_view>

#include "neutron/v1/options.pb.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

struct Needs {
  uint64_t flash = 0;
  uint64_t sram = 0;
};

// By the converter's figures if it ran, and else by ours.
Needs NeedsOf(const neutron::v1::Report& report);

// If the result misses a budget of the request: the layers to blame, and what to change. `own` has
// the compiler's partitions, whose layers are marked, and may be `report`. `source` gives their
// modules, and is null for a .tflite.
std::optional<neutron::v1::MissedBudget> FindMissedBudget(
    const neutron::v1::Report& report, neutron::v1::Report& own,
    const neutron::v1::CompileOptions& options, const neutron::v1::Graph* source);

// Whether an error is that of a budget of memory. Only its text reaches a list of jobs.
bool TellsOfMissedBudget(std::string_view error);

// Where the memory map's totals are over the chip's SRAM, or over a budget that holds only a part.
void WarnOfTotals(const neutron::v1::CompileOptions& options, neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_BUDGETS_H_
