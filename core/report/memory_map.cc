#include "core/report/memory_map.h"

#include <algorithm>

#include "core/backend/whole_model/arena.h"
#include "core/target/target.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

uint64_t Aligned(uint64_t bytes) { return (bytes + 15) / 16 * 16; }

void Set(v1::MemoryMap::Size& size, uint64_t bytes, bool exact) {
  size.set_bytes(bytes);
  size.set_exact(exact);
}

// What ExecuTorch's NeutronBackend allocates for one call, from a pool that is aligned to 16 bytes.
uint64_t TemporaryBytes(const Graph& graph, const Partition& partition,
                        const v1::Partition& figures) {
  // A table of the ports and of three more buffers. A simulator's pointers are larger than a
  // board's.
  constexpr uint64_t kPointerBytes = 8;
  uint64_t bytes = Aligned(kPointerBytes * (figures.inputs_size() + figures.outputs_size() + 3));
  const v1::Microcode& microcode = figures.microcode();
  bytes += Aligned(figures.has_microcode() ? microcode.scratch_bytes() : figures.scratch_bytes()) +
           Aligned(microcode.profile_bytes()) + Aligned(microcode.debug_bytes()) +
           Aligned(microcode.sram_weight_bytes());
  const auto add_transposed = [&](const std::vector<NodeId>& nodes, const auto& ports) {
    for (int i = 0; i < ports.size(); ++i) {
      if (ports[i].channels_last() && graph[nodes[i]].type().dim_order.empty())
        bytes += Aligned(ports[i].bytes());
    }
  };
  add_transposed(partition.inputs, figures.inputs());
  add_transposed(partition.outputs, figures.outputs());
  return bytes;
}

// Once the flash, the planned buffer and the pool are set.
void AddUp(bool has_payloads, const v1::CompileOptions& options, v1::MemoryMap& memory) {
  // Only for the chips that we have a table of is it known where the NPU can read.
  const Target* chip = FindTarget(options.target());
  if (chip != nullptr && !chip->reads_flash && has_payloads &&
      !options.converter().fetch_constants_to_sram()) {
    *memory.mutable_payloads() = memory.flash();
  } else {
    Set(*memory.mutable_payloads(), 0, chip != nullptr && chip->assumptions.empty());
  }
  Set(*memory.mutable_sram(),
      memory.payloads().bytes() + memory.planned_buffer().bytes() + memory.temporary_pool().bytes(),
      memory.payloads().exact() && memory.planned_buffer().exact() &&
          memory.temporary_pool().exact());
  if (chip != nullptr) memory.set_chip_sram_bytes(chip->sram_bytes);
}

}  // namespace

ProgramMemory EstimateProgramMemory(const VerifiedGraph& graph, const CpuProgram& cpu,
                                    const v1::Report& report) {
  ProgramMemory memory = {static_cast<int64_t>(report.totals().cpu_constant_bytes())};
  for (const v1::Partition& partition : report.partitions()) {
    memory.file_bytes += static_cast<int64_t>(partition.has_payload() ? partition.payload_bytes()
                                                                      : partition.weight_bytes());
    memory.planned_bytes =
        std::max(memory.planned_bytes, static_cast<int64_t>(partition.boundary_bytes()));
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!cpu.runs[id] || graph[id].kind != Node::kCall) continue;
    int64_t bytes = 0;
    for (const TensorType& result : graph[id].results) bytes += result.bytes();
    for (const NodeId operand : graph.operands[id])
      bytes += graph[operand].kind == Node::kConstant ? 0 : graph[operand].type().bytes();
    memory.planned_bytes = std::max(memory.planned_bytes, bytes);
  }
  return memory;
}

void DescribeMemory(const Graph& graph, const Partitioning& partitioning,
                    const ProgramMemory& program, const v1::CompileOptions& options,
                    v1::Report& report) {
  const bool has_partitions = !partitioning.partitions.empty();
  const bool is_final = report.has_microcode() || !has_partitions;
  uint64_t temporary = Aligned(program.temporary_bytes);
  for (int i = 0; i < report.partitions_size(); ++i)
    temporary = std::max(temporary,
                         TemporaryBytes(graph, partitioning.partitions[i], report.partitions(i)));
  v1::MemoryMap& memory = *report.mutable_memory();
  Set(*memory.mutable_flash(), program.file_bytes, program.is_exact && is_final);
  Set(*memory.mutable_planned_buffer(), program.planned_bytes, program.is_exact);
  Set(*memory.mutable_temporary_pool(), temporary, program.is_exact && is_final);
  AddUp(has_partitions, options, memory);
}

void DescribeMemory(const litert::Document& converted, const v1::CompileOptions& options,
                    v1::Report& report) {
  uint64_t in_arena = 0, fetched = 0;
  for (const v1::Microcode& graph : report.converted_model().neutron_graphs()) {
    in_arena =
        std::max(in_arena, graph.scratch_bytes() + graph.profile_bytes() + graph.debug_bytes());
    fetched = std::max(fetched, graph.sram_weight_bytes());
  }
  const uint64_t arena = std::max<uint64_t>(whole::ArenaOf(converted).total_bytes, in_arena);
  v1::MemoryMap& memory = *report.mutable_memory();
  Set(*memory.mutable_flash(), report.converted_model().bytes(), true);
  Set(*memory.mutable_planned_buffer(), arena - in_arena, false);
  Set(*memory.mutable_temporary_pool(), in_arena + fetched, false);
  AddUp(/*has_payloads=*/true, options, memory);
}

void DescribeMemory(const v1::CompileOptions& options, v1::Report& report) {
  v1::MemoryMap& memory = *report.mutable_memory();
  const bool has_partitions = !report.partitions().empty();
  Set(*memory.mutable_flash(), report.whole_model().bytes(), !has_partitions);
  Set(*memory.mutable_planned_buffer(), report.whole_model().arena_bytes(), false);
  Set(*memory.mutable_temporary_pool(), 0, false);
  AddUp(has_partitions, options, memory);
}

}  // namespace nforge::core
