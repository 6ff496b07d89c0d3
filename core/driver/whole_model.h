#ifndef NFORGE_CORE_DRIVER_WHOLE_MODEL_H_
#define NFORGE_CORE_DRIVER_WHOLE_MODEL_H_

#include "core/backend/whole_model/assemble_model.h"
#include "core/driver/compiler.h"

namespace nforge::core {

struct WholeModel {
  // Its report and its partitions, as for a graph.
  CompileResult result;
  // The .tflite file. For a .tflite that is not to be rewritten, that is the model's own.
  SharedBytes file;
};

// The compiler's stages, and then the assembly of partitions and CPU operators into one file.
// `for_old_flow` keeps its transposes to those that NXP's old flow gets right.
absl::StatusOr<WholeModel> CompileWholeModel(const Model& model,
                                             neutron::v1::CompileOptions options,
                                             Pipeline& pipeline, ScratchGoal goal = {},
                                             bool for_old_flow = false);

// Lists where the model holds the tensors of the report's partitions.
void DescribeHeldTensors(const whole::AssembledModel& model, const neutron::v1::Report& report,
                         neutron::v1::WholeModel& described);

// Adds the resolver and the C array for the model that the board runs, and describes it.
absl::Status AddFirmwareFiles(const SharedBytes& deployed,
                              const neutron::v1::CompileOptions& options, CompileResult& result);

// Adds the report's `cpu_steps`, and their total.
void DescribeCpuTime(const litert::Document& converted, const Target& target,
                     neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_WHOLE_MODEL_H_
