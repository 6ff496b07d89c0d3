#include "core/driver/validation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/validate/compare.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core {
namespace v1 = neutron::v1;

absl::StatusOr<Samples> ReadSamples(const Model& model, const v1::Samples& named,
                                    const Runnable& source) {
  const auto found = model.blobs.find(named.blob().sha256());
  if (found == model.blobs.end())
    return absl::InvalidArgumentError("the request names samples that it does not have");
  return ReadSamplesFor(source, found->second, named.name().empty() ? "samples" : named.name());
}

const v1::Accuracy::Output& WorstOutput(const v1::Accuracy& accuracy) {
  return *std::ranges::min_element(accuracy.outputs(), {}, &v1::Accuracy::Output::snr_db);
}

absl::StatusOr<std::unique_ptr<Validation>> Validation::Create(const Model& model,
                                                               const v1::CompileOptions& options,
                                                               Pipeline& pipeline) {
  if (!options.has_validation() && !options.has_calibration()) return nullptr;
  pipeline.Enter("validate");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("read_samples"));
  auto validation = std::make_unique<Validation>();
  NFORGE_ASSIGN_OR_RETURN(validation->source_, SourceModel::Load(model, options, pipeline));
  NFORGE_ASSIGN_OR_RETURN(
      validation->samples_,
      ReadSamples(model, options.has_validation() ? options.validation() : options.calibration(),
                  validation->source()));
  validation->is_on_calibration_samples_ = !options.has_validation();
  return validation;
}

absl::Status Validation::Measure(const Runnable& deployed, const v1::QuantizedModel* quantized,
                                 Pipeline& pipeline, v1::Report& report) const {
  CostLimit::Renew();
  pipeline.Enter("validate");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_outputs"));
  v1::Accuracy& accuracy = *report.mutable_accuracy();
  NFORGE_ASSIGN_OR_RETURN(accuracy, CompareOutputs(source_->runnable(), deployed, samples_,
                                                   pipeline.CrewFor("validating")));
  accuracy.set_on_calibration_samples(is_on_calibration_samples_);
  if (quantized != nullptr) {
    // Its tensors have been rescaled, so they are no longer the source's.
    *accuracy.mutable_worst_layers() = quantized->worst_layers();
    return absl::OkStatus();
  }
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_layers"));
  return CompareLayers(source(), deployed, samples_, pipeline.CrewFor("comparing layers"),
                       accuracy);
}

}  // namespace nforge::core
