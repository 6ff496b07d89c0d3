#ifndef NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_
#define NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_

#include "core/backend/executorch/pte/program.h"
#include "core/driver/result.h"
#include "core/passes/partition/cpu_program.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

// Assembles the program, and adds the memory map to the report. That is there even if the program
// is an error, which matters only to a request that wants it written.
absl::StatusOr<pte::Program> AssembleAndMeasure(const VerifiedGraph& graph,
                                                const Partitioning& partitioning,
                                                const CpuProgram& cpu,
                                                const neutron::v1::CompileOptions& options,
                                                CompileResult& result);

// Adds the program's files, if the options ask for them.
absl::Status EmitProgram(absl::StatusOr<pte::Program> program,
                         const neutron::v1::CompileOptions& options, CompileResult& result);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_EMIT_PROGRAM_H_
