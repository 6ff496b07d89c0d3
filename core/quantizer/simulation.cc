#include "core/quantizer/simulation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "core/base/status_macros.h"
#include "core/evaluate/simd/vector_kernels.h"
#include "core/quantizer/statistics/factors.h"

namespace nforge::core::quantizer {
namespace {

// For all the samples that go through the layers together.
constexpr int64_t kMaxTogetherBytes = 192 << 20;

// The evaluator holds a layer's result channels-last.
template <typename Visit>
void ForEachPixel(const TensorValues& tensor, Visit visit) {
  const auto channels = static_cast<size_t>(tensor.shape[kChannelAxis]);
  for (size_t first = 0; first < tensor.values.size(); first += channels)
    visit(tensor.values.subspan(first, channels));
}

// Each layer's sums over the places of one sample.
class LayerSums {
 public:
  LayerSums(size_t tensors, int64_t samples) : sums_(tensors), samples_(samples) {}

  void Expect(TensorId id, int64_t channels) { sums_[id].resize(samples_ * channels); }

  void Add(int, int64_t sample, TensorId id, const TensorValues& tensor) {
    if (sums_[id].empty()) return;
    float* sums = &sums_[id][sample * tensor.shape[kChannelAxis]];
    ForEachPixel(tensor, [sums](std::span<const float> pixel) {
      for (size_t c = 0; c < pixel.size(); ++c) sums[c] += pixel[c];
    });
  }

  const std::vector<float>& operator[](TensorId id) const { return sums_[id]; }

 private:
  std::vector<std::vector<float>> sums_;
  int64_t samples_;
};

// The mean of the samples' differences. It shrinks where it might as well be chance.
std::vector<float> Corrections(const std::vector<float>& wanted, const std::vector<float>& got,
                               int64_t samples, double places) {
  std::vector<float> corrections(wanted.size() / samples);
  const auto count = static_cast<double>(samples);
  for (size_t c = 0; c < corrections.size(); ++c) {
    double sum = 0, squares = 0;
    for (size_t i = c; i < wanted.size(); i += corrections.size()) {
      const double difference = (double{wanted[i]} - got[i]) / places;
      sum += difference;
      squares += difference * difference;
    }
    const double mean = sum / count,
                 chance = Tune("SHRINK", 1) * (squares / count - mean * mean) / (count - 1);
    if (mean * mean > chance && std::isfinite(mean))
      corrections[c] = static_cast<float>(mean - chance / mean);
  }
  return corrections;
}

}  // namespace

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

absl::Status CorrectBiases(const Calibrated& calibrated, const Placement& in_float,
                           const Quants& quants, const Samples& samples, const evaluate::Crew& crew,
                           std::vector<RoundedLayer>& layers) {
  if (!calibrated.model.states.empty() || Tune("BIAS", 1) == 0) return absl::OkStatus();
  FloatModel rounded = calibrated.model;
  const ir::Program& program = rounded.program;
  const std::vector<int> first = FirstUsersOfWeights(program), producers = program.Producers();
  std::vector<TensorId> stops, watched;
  std::vector<bool> is_rounded(program.tensors.size());
  for (const ir::Port& port : program.inputs)
    is_rounded[port.tensor] = quants[port.tensor].has_value();
  for (size_t position = 0; position < program.ops.size(); ++position) {
    Op& op = rounded.program.ops[position];
    is_rounded[op.output] = quants[op.output] && !in_float[position] &&
                            calibrated.roundings[op.output] != Rounding::kShared;
    if (!IsLayer(op) || in_float[position]) continue;
    op.filter = layers[position].filter;
    if (first[position] == position && !rounded.notes(op.output).within) stops.push_back(op.output);
  }
  for (TensorId id = 0; id < std::ssize(is_rounded); ++id) {
    if (is_rounded[id] || (producers[id] >= 0 && IsLayer(program.ops[producers[id]])))
      watched.push_back(id);
  }
  const FloatRuns runs(rounded, watched, samples);
  const int64_t count = std::min({samples.count(), static_cast<int64_t>(Tune("TOGETHER", 32)),
                                  kMaxTogetherBytes / runs.executable().runner_bytes()});
  if (count < 4 || runs.executable().has_state()) return absl::OkStatus();
  LayerSums wanted(is_rounded.size(), count), got(is_rounded.size(), count);
  for (const TensorId id : stops) {
    for (LayerSums* sums : {&wanted, &got}) sums->Expect(id, program.shape(id)[kChannelAxis]);
  }
  NFORGE_RETURN_IF_ERROR(
      FloatRuns(calibrated.model, stops, samples)
          .Run(crew, std::bind_front(&LayerSums::Add, &wanted), [](int) {}, count));
  std::vector<std::vector<float>> corrections(is_rounded.size());
  const auto conclude = [&](TensorId id) {
    const Shape& shape = program.shape(id);
    corrections[id] = Corrections(
        wanted[id], got[id], count,
        static_cast<double>(NumElements(shape)) / static_cast<double>(shape[kChannelAxis]));
    ir::Filter filter = *layers[producers[id]].filter;
    std::ranges::transform(filter.bias, corrections[id], filter.bias.begin(), std::plus());
    layers[producers[id]].filter = std::make_shared<const ir::Filter>(std::move(filter));
  };
  return runs.RunTogether(crew, count, stops, std::bind_front(&LayerSums::Add, &got), conclude,
                          [&](int, int64_t, TensorId id, const TensorValues& tensor) {
                            if (const std::vector<float>& added = corrections[id]; !added.empty())
                              ForEachPixel(tensor, [&added](std::span<float> pixel) {
                                std::ranges::transform(pixel, added, pixel.begin(), std::plus());
                              });
                            if (is_rounded[id])
                              RoundInPlace(tensor.values, quants[id].value_or(ir::Quant()));
                          });
}

}  // namespace nforge::core::quantizer
