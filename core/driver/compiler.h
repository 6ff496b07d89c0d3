#ifndef NFORGE_CORE_DRIVER_COMPILER_H_
#define NFORGE_CORE_DRIVER_COMPILER_H_

#include <memory>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend/neutron/conversion.h"
#include "core/driver/result.h"
#include "core/frontend/model.h"
#include "core/passes/pipeline/pipeline.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core {

class Validation;
struct Runnable;

// The compiler at work on one model. NXP's converter takes minutes and a process, so this neither
// runs it nor waits for it: it returns the models that it needs converted, and goes on when it is
// given the outcomes.
//
// INVALID_ARGUMENT is a bad model, FAILED_PRECONDITION a missed budget or a program that cannot be
// written, ABORTED a failure of the converter, and INTERNAL a bug that a verifier caught.
class Compilation {
 public:
  using ModelsToConvert = std::vector<SharedBytes>;
  using Step = std::variant<ModelsToConvert, CompileResult>;

  // `options` are normalized. `converter` has no version if no converter runs.
  static std::unique_ptr<Compilation> Create(Model model, neutron::v1::CompileOptions options,
                                             neutron::v1::ConverterInfo converter);

  virtual ~Compilation();

  // Takes one verified conversion for each model of the last step. A result depends on nothing but
  // what ComputeCacheKey covers, so its report has no origins; AttachOrigins adds them.
  absl::StatusOr<Step> Advance(std::vector<Conversion> conversions, Pipeline& pipeline);

  // The quantized model as bytes, which another compile with the same QuantizationKey can be given
  // before it advances. Empty if there is none yet.
  SharedBytes SaveQuantized() const;
  // Bytes that do not parse are ignored.
  void LoadQuantized(const SharedBytes& saved);

 protected:
  Compilation(Model model, neutron::v1::CompileOptions options,
              neutron::v1::ConverterInfo converter);

  // Leaves the report's heading to Advance.
  virtual absl::StatusOr<Step> Continue(std::vector<Conversion> conversions,
                                        Pipeline& pipeline) = 0;

  // Measures the model that is to be deployed, if there are samples, and holds it against the bar.
  absl::Status Validate(absl::FunctionRef<absl::StatusOr<Runnable>()> deployed, Pipeline& pipeline,
                        CompileResult& result) const;

  Model model_;
  const neutron::v1::CompileOptions options_;
  const neutron::v1::ConverterInfo converter_;

 private:
  absl::Status Prepare(Pipeline& pipeline);
  absl::StatusOr<Step> OnlyQuantize(Pipeline& pipeline);
  absl::StatusOr<Step> OnlyPlanRounding(Pipeline& pipeline);

  bool is_prepared_ = false;
  // Null without samples.
  std::unique_ptr<Validation> validation_;
  std::string other_version_;
  // With what the converter has made of it.
  int64_t model_bytes_ = SizeOf(model_);
};

// A whole compile without a converter.
absl::StatusOr<CompileResult> Compile(Model model, const neutron::v1::CompileOptions& options,
                                      PassHooks hooks = {});

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_COMPILER_H_
