#ifndef NFORGE_CORE_DRIVER_MEMORY_FIT_H_
#define NFORGE_CORE_DRIVER_MEMORY_FIT_H_

#include <optional>

#include "core/driver/plan.h"

namespace nforge::core {

// Turns a request's budgets of SRAM into a goal for the partitions' scratch. The first compile has
// none, so that a model that fits is left alone. Each miss, by our figures or by the converter's,
// gives a tighter one.
//
// `own` is the compiler's report of its partitions. `final` has the memory map, and the converter's
// figures if it ran. The two may be the same.
class MemoryFit {
 public:
  explicit MemoryFit(const neutron::v1::CompileOptions& options) : options_(options) {}

  ScratchGoal goal() const { return goal_; }
  // Whether to compile again, with the new goal.
  bool Tighten(const neutron::v1::Report& own, const neutron::v1::Report& final);
  // For the last compile. It describes the tiling, and checks all budgets.
  absl::Status Conclude(neutron::v1::Report& own, CompileResult& result,
                        const neutron::v1::Graph* source) const;

 private:
  // Whether to compile the plan with the least total again, so that the error describes that one.
  bool ReturnToLeastTotal(uint64_t total);

  const neutron::v1::CompileOptions& options_;
  ScratchGoal goal_;
  int tries_ = 0;
  // How many of those were last resorts.
  int resorts_ = 0;
  // Of the first compile.
  neutron::v1::Report untiled_;
  uint64_t last_scratch_ = 0;
  // The least that any compile needed.
  uint64_t least_sram_ = UINT64_MAX;
  uint64_t least_total_ = UINT64_MAX;
  // The goal that gave that total, unless it is over the budget for the scratch.
  std::optional<ScratchGoal> goal_of_least_total_;
  bool strips_lower_sram_ = false;
  bool strips_lower_total_ = false;
};

absl::Status TilesDoNotConvert(std::string_view failure);

// With the option explain_memory, adds the plans to the report.
absl::Status ExplainMemory(const VerifiedGraph& graph, const neutron::v1::CompileOptions& options,
                           Pipeline& pipeline, neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_MEMORY_FIT_H_
