#ifndef NFORGE_CORE_REPORT_CODEGEN_H_
#define NFORGE_CORE_REPORT_CODEGEN_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/backend/litert/write_model.h"
#include "core/passes/partition/partition.h"

namespace nforge::core {

struct CompiledPartition {
  // In the model's own shapes and order.
  ir::Program program;
  litert::WrittenModel model;
};

// Links, optimizes, lays out, verifies and writes one partition. It consumes the programs of the
// partition's clusters.
absl::StatusOr<CompiledPartition> GenerateCode(const Graph& graph, const Partition& partition,
                                               std::vector<Cluster>& clusters, const Target& target,
                                               bool runtime_converts_layouts);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_CODEGEN_H_
