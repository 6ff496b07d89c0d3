#ifndef NFORGE_CORE_EMIT_PROGRAM_H_
#define NFORGE_CORE_EMIT_PROGRAM_H_

#include "core/partition/cpu_program.h"
#include "core/result.h"
#include "neutron/v1/options.pb.h"

namespace nforge {

// Adds the ExecuTorch program that normalized options ask for to a result that has its partitions.
absl::Status EmitProgram(const VerifiedGraph& graph, const Partitioning& partitioning,
                         const CpuProgram& cpu, const neutron::v1::CompileOptions& options,
                         CompileResult& result);

}  // namespace nforge

#endif  // NFORGE_CORE_EMIT_PROGRAM_H_
