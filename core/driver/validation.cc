#include "core/driver/validation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/validate/compare.h"

namespace nforge::core {
namespace v1 = neutron::v1;

absl::StatusOr<Samples> ReadSamples(const Model& model, const v1::Samples& named,
                                    const Runnable& source) {
  const auto found = model.blobs.find(named.blob().sha256());
  if (found == model.blobs.end())
    return absl::InvalidArgumentError("the request names samples that it does not have");
  return Samples::Read(found->second, named.name().empty() ? "samples" : named.name(),
                       InputsOf(source));
}

absl::StatusOr<std::unique_ptr<Validation>> Validation::Create(const Model& model,
                                                               const v1::CompileOptions& options,
                                                               Pipeline& pipeline) {
  if (!options.has_validation()) return nullptr;
  pipeline.Enter("validate");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("read_samples"));
  auto validation = std::make_unique<Validation>();
  NFORGE_ASSIGN_OR_RETURN(validation->source_, SourceModel::Load(model, options, pipeline));
  NFORGE_ASSIGN_OR_RETURN(validation->samples_, ReadSamples(model, options.validation(),
                                                            validation->source_->runnable()));
  if (options.has_min_snr_db()) validation->min_snr_db_ = options.min_snr_db();
  return validation;
}

absl::Status Validation::Check(const Runnable& deployed, Pipeline& pipeline,
                               v1::Report& report) const {
  CostLimit::Renew();
  pipeline.Enter("validate");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_outputs"));
  v1::Accuracy& accuracy = *report.mutable_accuracy();
  NFORGE_ASSIGN_OR_RETURN(accuracy, CompareOutputs(source_->runnable(), deployed, samples_,
                                                   pipeline.CrewFor("validating")));
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_layers"));
  NFORGE_RETURN_IF_ERROR(CompareLayers(source_->runnable(), deployed, samples_,
                                       pipeline.CrewFor("comparing layers"), accuracy));
  const auto worst =
      std::ranges::min_element(accuracy.outputs(), {}, &v1::Accuracy::Output::snr_db);
  if (!min_snr_db_ || worst == accuracy.outputs().end() || worst->snr_db() >= *min_snr_db_)
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      absl::StrFormat("the output %s keeps %.1f dB, and --min-snr asks for %g",
                      Quoted(worst->name()), worst->snr_db(), *min_snr_db_),
      accuracy.worst_layers().empty()
          ? ""
          : ". The layer that loses most is " + Quoted(accuracy.worst_layers(0).node())));
}

}  // namespace nforge::core
