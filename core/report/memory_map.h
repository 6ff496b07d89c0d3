#ifndef NFORGE_CORE_REPORT_MEMORY_MAP_H_
#define NFORGE_CORE_REPORT_MEMORY_MAP_H_

#include "core/litert/document.h"
#include "core/passes/partition/cpu_program.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// What the CPU's side of a model needs.
struct ProgramMemory {
  // Of the .pte, with the payloads or else with the LiteRT models.
  int64_t file_bytes = 0;
  int64_t planned_bytes = 0;
  // The most that one kernel takes from the temporary pool.
  int64_t temporary_bytes = 0;
  bool is_exact = false;
};

// For a model that has no .pte, because an operator has no kernel.
ProgramMemory EstimateProgramMemory(const VerifiedGraph& graph, const CpuProgram& cpu,
                                    const neutron::v1::Report& report);

// Each sets the report's `memory`, from the figures that it has.
void DescribeMemory(const Graph& graph, const Partitioning& partitioning,
                    const ProgramMemory& program, const neutron::v1::CompileOptions& options,
                    neutron::v1::Report& report);
void DescribeMemory(const litert::Document& converted, const neutron::v1::CompileOptions& options,
                    neutron::v1::Report& report);
// For a whole model that has not been converted. The NPU's scratch is part of its arena.
void DescribeMemory(const neutron::v1::CompileOptions& options, neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_MEMORY_MAP_H_
