#ifndef NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_
#define NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_

#include "core/driver/result.h"
#include "core/passes/partition/cpu_program.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

// For a result that has its partitions: adds the memory map, checks the budgets, and adds the
// ExecuTorch program that normalized options ask for. `source` is what `graph` was imported from.
absl::Status EmitProgram(const neutron::v1::Graph* source, const VerifiedGraph& graph,
                         const Partitioning& partitioning, const CpuProgram& cpu,
                         const neutron::v1::CompileOptions& options, CompileResult& result);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_
