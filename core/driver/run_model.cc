#include "core/driver/run_model.h"

#include <utility>

#include "absl/strings/strip.h"
#include "core/archive/zip_archive.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/driver/runnables.h"
#include "core/validate/compare.h"
#include "core/validate/run_samples.h"

namespace nforge::core {

absl::StatusOr<ModelOutputs> RunModel(const Model& model,
                                      const neutron::v1::CompileOptions& options,
                                      const SharedBytes& samples, std::string_view samples_name,
                                      PassHooks hooks) try {
  const CostLimit limit(SizeOf(model));
  Pipeline pipeline(std::move(hooks));
  NFORGE_ASSIGN_OR_RETURN(const Model edited, WithEditedFile(model, options));
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<SourceModel> source,
                          SourceModel::Load(edited, options, pipeline));
  NFORGE_ASSIGN_OR_RETURN(const Samples inputs,
                          ReadSamplesFor(source->runnable(), samples, samples_name));
  NFORGE_ASSIGN_OR_RETURN(const auto arrays,
                          RunSamples(source->runnable(), inputs, pipeline.CrewFor("running")));
  ModelOutputs outputs = {inputs.count()};
  for (const auto& [name, bytes] : arrays)
    outputs.names.emplace_back(absl::StripSuffix(name, ".npy"));
  NFORGE_ASSIGN_OR_RETURN(outputs.file, WriteZip(arrays));
  return outputs;
} catch (const CostLimit::Exceeded& exceeded) {
  return absl::InvalidArgumentError(exceeded.what());
}

}  // namespace nforge::core
