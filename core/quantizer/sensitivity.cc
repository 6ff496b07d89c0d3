#include "core/quantizer/sensitivity.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/base/status_macros.h"
#include "core/evaluate/simd/vector_kernels.h"
#include "core/validate/noise.h"

namespace nforge::core::quantizer {

namespace {

void RoundInPlace(std::span<float> values, ir::Quant quant) {
  std::array<int8_t, 1024> stored = {};
  for (size_t first = 0; first < values.size(); first += stored.size()) {
    const std::span<float> part =
        values.subspan(first, std::min(stored.size(), values.size() - first));
    simd::Kernels().quantize(part.data(), std::ssize(part), quant.scale, quant.zero_point,
                             stored.data());
    for (size_t i = 0; i < part.size(); ++i)
      part[i] = static_cast<float>(stored[i] - quant.zero_point) * quant.scale;
  }
}

}  // namespace

absl::StatusOr<std::vector<double>> MeasureHarms(const Calibrated& calibrated, const Quants& quants,
                                                 const Samples& samples,
                                                 const evaluate::Crew& crew) {
  const FloatModel& model = calibrated.model;
  // The model runs once for each tensor, so on few samples. A state needs some to build up.
  const int64_t count = std::min<int64_t>(model.states.empty() ? 4 : 32, samples.count());
  const std::vector<TensorId> rounded = MeasuredTensors(calibrated.roundings);
  std::vector<TensorId> watched = rounded;
  // An output's values on each sample.
  std::map<TensorId, std::vector<std::vector<float>>> wanted;
  for (const ir::Port& port : std::span(model.program.outputs).first(model.graph.outputs.size())) {
    if (model.IsActivation(port.tensor) && wanted.try_emplace(port.tensor, count).second &&
        !std::ranges::binary_search(rounded, port.tensor))
      watched.push_back(port.tensor);
  }
  const FloatRuns runs(model, watched, samples);
  NFORGE_RETURN_IF_ERROR(runs.Run(
      {},
      [&](int, int64_t sample, TensorId id, const TensorValues& tensor) {
        if (const auto found = wanted.find(id); found != wanted.end())
          found->second[sample].assign(tensor.values.begin(), tensor.values.end());
      },
      [](int) {}, count));
  std::vector<double> harms(model.program.tensors.size());
  NFORGE_RETURN_IF_ERROR(crew.Run(std::ssize(rounded), [&](int, int64_t index) {
    const TensorId own = rounded[index];
    const ir::Quant quant = quants[own].value_or(ir::Quant());
    std::map<TensorId, OutputDifference> differences;
    const absl::Status status = runs.Run(
        {},
        [&](int, int64_t sample, TensorId id, const TensorValues& tensor) {
          if (id == own) RoundInPlace(tensor.values, quant);
          if (const auto found = wanted.find(id); found != wanted.end())
            differences[id].Add(found->second[sample], tensor.values);
        },
        [](int) {}, count);
    // A rounded value may become an index that is out of range.
    harms[own] = status.ok() ? 0 : ir::kInfinity;
    for (const auto& [id, difference] : differences)
      harms[own] = std::max(harms[own], difference.noise() / (difference.signal() + 1e-30));
  }));
  return harms;
}

}  // namespace nforge::core::quantizer
