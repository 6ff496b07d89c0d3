#ifndef NFORGE_CORE_QUANTIZER_QUANTIZER_H_
#define NFORGE_CORE_QUANTIZER_QUANTIZER_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/passes/pipeline/pipeline.h"
#include "core/quantizer/float_causes.h"
#include "core/quantizer/round_weights.h"
#include "neutron/v1/quantized.pb.h"

namespace nforge::core::quantizer {

struct Settings {
  const Target& target;
  // The nodes that stay in float.
  std::vector<bool> keeps_float;
  // The model's outputs must be in 8 bits.
  bool has_quantized_outputs = false;
  bool has_per_tensor_weights = false;
};

// Turns a float graph into a quantized one. docs/quantizing.md describes its steps.
class Quantizer {
 public:
  // Operators that are in 8 bits or in float together, under the name of the node of the first.
  struct Layer {
    NodeId node = kNoNode;
    std::vector<int> ops;
  };

  // `model` has its graph and no program yet. That graph and the samples must outlive the
  // quantizer.
  static absl::StatusOr<std::unique_ptr<Quantizer>> Calibrate(FloatModel model,
                                                              const Samples& samples,
                                                              const Settings& settings,
                                                              Pipeline& pipeline);

  // With these layers in float too.
  absl::StatusOr<neutron::v1::QuantizedModel> Write(std::span<const Layer> in_float = {}) const;

  // The layers that are in 8 bits. Those around the tensors whose rounding harms the outputs most
  // come first.
  absl::StatusOr<std::vector<Layer>> RankLayers(const evaluate::Crew& crew) const;

 private:
  Quantizer(FloatModel model, const Samples& samples, const Target& target)
      : calibrated_{std::move(model)}, samples_(samples), target_(target) {}

  absl::Status Prepare(const Settings& settings, Pipeline& pipeline);
  void Place(const Settings& settings);
  void WarnOfZeros(const Placement& in_float, neutron::v1::QuantizedModel& model) const;

  Calibrated calibrated_;
  const Samples& samples_;
  const Target& target_;
  Placement in_float_;
  FloatCauses causes_;
  std::vector<RoundedLayer> layers_;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_QUANTIZER_H_
