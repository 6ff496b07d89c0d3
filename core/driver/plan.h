#ifndef NFORGE_CORE_DRIVER_PLAN_H_
#define NFORGE_CORE_DRIVER_PLAN_H_

#include <span>
#include <vector>

#include "core/driver/compiler.h"
#include "core/passes/partition/cpu_program.h"

namespace nforge::core {

// `rewritten` keeps a graph alive that had to be made.
absl::StatusOr<VerifiedGraph> LoadGraph(const Model& model, neutron::v1::Graph& rewritten,
                                        Pipeline& pipeline);

// A graph divided between NPU and CPU, with a LiteRT model for each partition.
struct Plan {
  // Only their nodes are left.
  std::vector<Cluster> clusters;
  Partitioning partitioning;
  CpuProgram cpu;
  // Its artifacts are the models, in the partitions' order.
  CompileResult result;
};

// The compiler's stages, in order. The nodes in `barred` stay on the CPU.
absl::StatusOr<Plan> MakePlan(const VerifiedGraph& graph,
                              const neutron::v1::CompileOptions& options,
                              std::span<const Violation> barred, Pipeline& pipeline);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_PLAN_H_
