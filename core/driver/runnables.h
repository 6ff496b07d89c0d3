#ifndef NFORGE_CORE_DRIVER_RUNNABLES_H_
#define NFORGE_CORE_DRIVER_RUNNABLES_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "core/driver/plan.h"
#include "core/validate/runnable.h"

namespace nforge::core {

// Options under which a front end changes nothing of a model. They have the given edges.
neutron::v1::CompileOptions PlainOptions(const neutron::v1::CompileOptions& options);

// A model as its author made it, ready for the evaluator.
class SourceModel {
 public:
  // Of `options`, only the edges and the states count.
  static absl::StatusOr<std::unique_ptr<SourceModel>> Load(
      const Model& model, const neutron::v1::CompileOptions& options, Pipeline& pipeline);

  const Runnable& runnable() const { return runnable_; }

  // Gives its layers the names of the quantize calls that are their twins, which must outlive it.
  absl::Status NameByTwins(const google::protobuf::RepeatedPtrField<neutron::v1::Twin>& twins);

 private:
  absl::Status LoadFile(const Model& model, const neutron::v1::CompileOptions& options);
  absl::Status LoadGraphOf(const Model& model, const neutron::v1::CompileOptions& plain,
                           Pipeline& pipeline);
  absl::Status FindStates(const neutron::v1::CompileOptions& options);
  void AddLayer(const VerifiedGraph& graph, NodeId id, int tensor, Permutation order);

  // The runnable points into it.
  GraphStorage storage_;
  Runnable runnable_;
};

// Reads back a model.tflite. `report` is the compiler's own description of it.
absl::StatusOr<Runnable> ReadBack(const SharedBytes& file, const neutron::v1::Report& report);

// Reads back a plan's partitions, and joins them with what the CPU does between them.
absl::StatusOr<Runnable> JoinPartitions(const VerifiedGraph& graph, const Plan& plan);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_RUNNABLES_H_
