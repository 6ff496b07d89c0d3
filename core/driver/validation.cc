#include "core/driver/validation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/archive/zip_archive.h"
#include "core/base/cost_limit.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/proto/parse_cost.h"
#include "core/graph/limits.h"
#include "core/report/describe.h"
#include "core/samples/npy.h"
#include "core/validate/compare.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core {
namespace v1 = neutron::v1;

namespace {

// As the flat arrays "source_0", "deployed_0" and so on.
absl::StatusOr<SharedBytes> Pack(const OutputValues& values) {
  std::vector<std::pair<std::string, SharedBytes>> files;
  for (const auto* side : {&values.source, &values.deployed}) {
    for (size_t i = 0; i < side->size(); ++i) {
      const std::vector<float>& output = (*side)[i];
      files.emplace_back(absl::StrCat(side == &values.source ? "source_" : "deployed_", i, ".npy"),
                         SharedBytes(NpyHeader(DataType::kFloat32, {std::ssize(output)})
                                         .append(reinterpret_cast<const char*>(output.data()),
                                                 output.size() * sizeof(float))));
    }
  }
  return WriteZip(files);
}

}  // namespace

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
  NFORGE_RETURN_IF_ERROR(validation->LoadSource(model, options, pipeline));
  NFORGE_ASSIGN_OR_RETURN(
      validation->samples_,
      ReadSamples(model, options.has_validation() ? options.validation() : options.calibration(),
                  validation->source()));
  validation->is_on_calibration_samples_ = !options.has_validation();
  return validation;
}

absl::Status Validation::LoadSource(const Model& model, const v1::CompileOptions& options,
                                    Pipeline& pipeline) {
  if (!options.has_reference()) {
    NFORGE_ASSIGN_OR_RETURN(source_, SourceModel::Load(model, options, pipeline));
    return absl::OkStatus();
  }
  const auto found = model.blobs.find(options.reference().sha256());
  reference_ = std::make_shared<v1::Reference>();
  if (found == model.blobs.end() ||
      ParseCost(found->second.view(), *v1::Reference::descriptor()) > kMaxSampleBytes ||
      !reference_->ParseFromString(found->second.view()))
    return absl::InvalidArgumentError("the reference is missing, too large, or no Reference");
  NFORGE_ASSIGN_OR_RETURN(
      source_, SourceModel::Load({.graph = {reference_, &reference_->graph()}}, options, pipeline));
  return source_->NameByTwins(reference_->twins());
}

absl::Status Validation::Measure(const Runnable& deployed, const v1::QuantizedModel* quantized,
                                 Pipeline& pipeline, CompileResult& result) const {
  CostLimit::Renew();
  pipeline.Enter("validate");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_outputs"));
  v1::Accuracy& accuracy = *result.report.mutable_accuracy();
  OutputValues values;
  NFORGE_ASSIGN_OR_RETURN(
      accuracy, CompareOutputs(source_->runnable(), deployed, samples_,
                               pipeline.CrewFor("validating"), reference_ ? &values : nullptr));
  if (reference_) {
    NFORGE_ASSIGN_OR_RETURN(SharedBytes file, Pack(values));
    result.artifacts.push_back({"outputs.npz", std::move(file)});
  }
  accuracy.set_on_calibration_samples(is_on_calibration_samples_);
  if (quantized != nullptr) {
    // Its tensors have been rescaled, so they are no longer the source's.
    *accuracy.mutable_worst_layers() = quantized->worst_layers();
    *accuracy.mutable_steps() = quantized->steps();
    ExplainFloatLayers(quantized->float_layers(), result.report);
    return absl::OkStatus();
  }
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("compare_layers"));
  return CompareLayers(source(), deployed, samples_, pipeline.CrewFor("comparing layers"),
                       accuracy);
}

}  // namespace nforge::core
