#ifndef NFORGE_CORE_REPORT_BUDGETS_H_
#define NFORGE_CORE_REPORT_BUDGETS_H_

#include "absl/status/status.h"
#include "neutron/v1/options.pb.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

struct Needs {
  uint64_t flash = 0;
  uint64_t sram = 0;
};

// By the converter's figures if it ran, and else by ours.
Needs NeedsOf(const neutron::v1::Report& report);

// FAILED_PRECONDITION, with the layers to blame and what to change, if the result misses a budget
// of the request. `source` gives the layers' modules, and is null for a .tflite.
absl::Status CheckBudgets(const neutron::v1::Report& report,
                          const neutron::v1::CompileOptions& options,
                          const neutron::v1::Graph* source);

// Where the memory map's totals are over the chip's SRAM, or over a budget that holds only a part.
void WarnOfTotals(const neutron::v1::CompileOptions& options, neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_BUDGETS_H_
