#ifndef NFORGE_CORE_DRIVER_PLAN_H_
#define NFORGE_CORE_DRIVER_PLAN_H_

#include <span>
#include <vector>

#include "core/backend/whole_model/assemble_model.h"
#include "core/driver/compiler.h"
#include "core/frontend/spelling/spell_graph.h"
#include "core/frontend/translate_file.h"
#include "core/passes/partition/cpu_program.h"

namespace nforge::core {

// What a graph points into besides its model.
struct GraphStorage {
  // Without its in-place writes, and then with other edges.
  neutron::v1::Graph rewritten, edited;
  spelling::SpelledGraph spelled;
  // Of a .tflite or ONNX file.
  std::optional<TranslatedFile> translated;
  // Of what is wrong with the source.
  std::vector<neutron::v1::Warning> warnings;
};

absl::StatusOr<VerifiedGraph> LoadGraph(const Model& model,
                                        const neutron::v1::CompileOptions& options,
                                        GraphStorage& storage, Pipeline& pipeline,
                                        bool takes_float = false);

// A .tflite is cut and gets its other ports as a file, since it may reach the converter as one.
// LoadGraph does that for other formats.
absl::StatusOr<Model> WithEditedFile(Model model, const neutron::v1::CompileOptions& options);

// Adds what loading the graph has to say.
void DescribeTranslation(const GraphStorage& storage, neutron::v1::Report& report);

// A graph divided between NPU and CPU, with a LiteRT model for each partition.
struct Plan {
  // Only their nodes are left.
  std::vector<Cluster> clusters;
  Partitioning partitioning;
  CpuProgram cpu;
  // One for each partition.
  std::vector<whole::Piece> pieces;
  // Its artifacts are the models, in the partitions' order.
  CompileResult result;
};

// The compiler's stages, in order. The nodes in `barred` stay on the CPU. With `options.tflite()`,
// the partitions suit TFLite Micro.
absl::StatusOr<Plan> MakePlan(const VerifiedGraph& graph,
                              const neutron::v1::CompileOptions& options,
                              std::span<const Violation> barred, Pipeline& pipeline,
                              ScratchGoal goal = {});

// A cluster that the NPU does not take may still suit LiteRT's 8-bit kernels. Those must round no
// more than the graph does.
absl::Status AddCpuPieces(const VerifiedGraph& graph, const FoldedConstants& constants, Plan& plan,
                          Pipeline& pipeline);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_PLAN_H_
