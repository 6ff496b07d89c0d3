#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_ASSEMBLE_PROGRAM_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_ASSEMBLE_PROGRAM_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/backend/executorch/pte/program.h"
#include "core/passes/partition/cpu_program.h"

namespace nforge::core::cpu {

// The ExecuTorch program that runs the CPU's nodes and calls one delegate for each partition, with
// its inputs and then its outputs as arguments. FAILED_PRECONDITION names an operator that has no
// kernel. The result points into the graph.
absl::StatusOr<pte::Program> AssembleProgram(const VerifiedGraph& graph,
                                             const Partitioning& partitioning,
                                             const CpuProgram& cpu,
                                             std::vector<pte::Delegate> delegates);

}  // namespace nforge::core::cpu

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_ASSEMBLE_PROGRAM_H_
