#include "core/driver/emit_program.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/backend/executorch/assemble_program.h"
#include "core/backend/executorch/pte/firmware.h"
#include "core/backend/executorch/pte/write_program.h"
#include "core/backend/neutron/payload.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/passes/partition/schedule.h"
#include "core/report/memory_map.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

bool IsDeployable(const v1::Report& report) {
  return report.has_microcode() || report.partitions().empty();
}

std::vector<pte::Delegate> Delegates(const CompileResult& result, v1::ProgramKind kind) {
  absl::flat_hash_map<std::string_view, SharedBytes> files;
  for (const Artifact& artifact : result.artifacts) files[artifact.name] = artifact.data;
  const v1::Report& report = result.report;
  std::vector<pte::Delegate> delegates;
  for (const v1::Partition& partition : report.partitions()) {
    if (kind == v1::PROGRAM_KIND_DEPLOYABLE) {
      // The runtime ignores these. They tell whoever finds the file which driver it needs.
      delegates.push_back(
          {std::string(kNeutronBackend),
           files[partition.payload()],
           {{"target", report.target()}, {"converter_version", report.converter_version()}}});
      continue;
    }
    std::string flags;
    for (const auto* ports : {&partition.inputs(), &partition.outputs()}) {
      for (const v1::Port& port : *ports) flags += port.channels_last() ? '\1' : '\0';
    }
    delegates.push_back(
        {std::string(kPreviewBackend), files[partition.litert()], {{"channels_last", flags}}});
  }
  return delegates;
}

void AddProgramFiles(pte::Program program, const v1::CompileOptions& options,
                     CompileResult& result) {
  // A C header spells each byte with five.
  CostLimit::Keep(pte::FileSize(program), options.c_header() ? 6 : 1);
  const SharedBytes file(pte::WriteProgram(program));
  std::ranges::sort(program.kernels);
  v1::Program& described = *result.report.mutable_program();
  described.set_pte("model.pte");
  described.set_kernel_list("model_kernels.txt");
  described.set_cmake_settings("model_executorch.cmake");
  described.mutable_kernels()->Add(program.kernels.begin(), program.kernels.end());
  if (!program.delegates.empty()) described.set_backend(program.delegates[0].backend);
  described.set_bytes(file.size());
  described.set_planned_bytes(program.planned_bytes);
  result.artifacts.push_back({described.pte(), file});
  result.artifacts.push_back(
      {described.kernel_list(), SharedBytes(absl::StrJoin(program.kernels, ",") + "\n")});
  result.artifacts.push_back(
      {described.cmake_settings(), SharedBytes(pte::WriteCMakeSettings(program.kernels))});
  if (!options.c_header()) return;
  const v1::MemoryMap& memory = result.report.memory();
  const pte::HeaderFacts facts = {program.planned_bytes,
                                  static_cast<int64_t>(memory.temporary_pool().bytes()),
                                  memory.payloads().bytes() > 0};
  const pte::FirmwareName name(options.name());
  described.set_c_header(name.Fill("@model@_pte.h"));
  result.artifacts.push_back(
      {described.c_header(), SharedBytes(pte::WriteCHeader(file.view(), facts, name))});
}

}  // namespace

absl::StatusOr<pte::Program> AssembleAndMeasure(const VerifiedGraph& graph,
                                                const Partitioning& partitioning,
                                                const CpuProgram& cpu,
                                                const v1::CompileOptions& options,
                                                CompileResult& result) {
  v1::Report& report = result.report;
  // The memory map is of the board's program if there can be one, whichever is written.
  const auto assemble = [&](const CpuProgram& part) {
    return cpu::AssembleProgram(graph, partitioning, part,
                                Delegates(result, IsDeployable(report) ? v1::PROGRAM_KIND_DEPLOYABLE
                                                                       : v1::PROGRAM_KIND_PREVIEW));
  };
  absl::StatusOr<pte::Program> program = assemble(cpu);
  if (const std::optional<CpuProgram> other = WithLowerPeak(graph, partitioning, cpu);
      other && program.ok()) {
    absl::StatusOr<pte::Program> reordered = assemble(*other);
    if (reordered.ok() && reordered->planned_bytes < program->planned_bytes)
      program = std::move(reordered);
  }
  DescribeMemory(graph, partitioning,
                 program.ok() ? ProgramMemory{pte::FileSize(*program), program->planned_bytes,
                                              program->temporary_bytes, /*is_exact=*/true}
                              : EstimateProgramMemory(graph, cpu, report),
                 options, report);
  return program;
}

absl::Status EmitProgram(absl::StatusOr<pte::Program> program, const v1::CompileOptions& options,
                         CompileResult& result) {
  if (options.program() == v1::PROGRAM_KIND_UNSPECIFIED) return absl::OkStatus();
  if (options.program() == v1::PROGRAM_KIND_DEPLOYABLE && !IsDeployable(result.report)) {
    return absl::FailedPreconditionError(
        "a .pte for the board needs microcode, which only NXP's converter writes, and no converter "
        "ran. Name one with --converter, here or on the daemon. Or use --emit preview-pte for a "
        "program whose delegates hold LiteRT models, or --target cpu for one without delegates");
  }
  NFORGE_RETURN_IF_ERROR(program.status());
  program->delegates = Delegates(result, options.program());
  AddProgramFiles(*std::move(program), options, result);
  return absl::OkStatus();
}

}  // namespace nforge::core
