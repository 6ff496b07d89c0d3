#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_ASSEMBLE_MODEL_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_ASSEMBLE_MODEL_H_

#include <span>
#include <vector>

#include "core/builtins/folded_constants.h"
#include "core/builtins/subgraph_builder.h"
#include "core/frontend/litert/translate.h"
#include "core/passes/partition/cpu_program.h"

namespace nforge::core::whole {

// A part of the graph that is a LiteRT model already: a partition, or a cluster that the CPU runs
// in 8 bits.
struct Piece {
  SharedBytes model;
  // Their tensors mean nothing here.
  std::vector<ir::Port> inputs;
  std::vector<ir::Port> outputs;
  // Of a cluster.
  std::vector<NodeId> nodes;
};

struct ModelParts {
  const VerifiedGraph& graph;
  const FoldedConstants& constants;
  const Partitioning& partitioning;
  const CpuProgram& cpu;
  // The partitions in their order, and then any clusters. Each of those has one input or one
  // output.
  std::span<const Piece> pieces;
  // Null for a PyTorch graph.
  const Translation* translation = nullptr;
  // Null unless the source is a .tflite. Its operators on the CPU are then written as they came.
  const litert::Original* original = nullptr;
  // For each node, whether the model takes or returns it channels-last.
  const std::vector<bool>& channels_last;
  builtins::Runtime runtime = builtins::Runtime::kBoard;
};

// A tensor that the compiler made is named after its node, with "#" and a number.
std::string_view NameWithoutNumber(std::string_view tensor);

struct AssembledModel {
  litert::Document document;
  // For each tensor of each piece, its index in the document's first subgraph, or -1.
  std::vector<std::vector<int>> piece_tensors;
  // For each node, the tensor there that holds it, or -1, and the order of its axes.
  std::vector<std::pair<int, Permutation>> node_tensors;
  // How many of each piece's tensors, the first ones, are its inputs.
  std::vector<int> piece_inputs;
};

// FAILED_PRECONDITION names an operator that cannot be made of builtins.
absl::StatusOr<AssembledModel> AssembleModel(const ModelParts& parts);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_ASSEMBLE_MODEL_H_
