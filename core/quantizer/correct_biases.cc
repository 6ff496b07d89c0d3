#include "core/quantizer/correct_biases.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/base/status_macros.h"
#include "core/quantizer/statistics/factors.h"

namespace nforge::core::quantizer {
namespace {

// The samples that go through the layers together, and the memory for all of them.
constexpr int64_t kMaxTogether = 32;
constexpr int64_t kMaxTogetherBytes = 192 << 20;

// The evaluator holds a layer's result channels-last.
template <typename Visit>
void ForEachPixel(const TensorValues& tensor, Visit visit) {
  const auto channels = static_cast<size_t>(tensor.shape[kChannelAxis]);
  for (size_t first = 0; first < tensor.values.size(); first += channels)
    visit(tensor.values.subspan(first, channels));
}

// The two-range form of std::ranges::transform is not vectorized.
void AddTo(std::span<float> sums, std::span<const float> terms) {
  for (size_t i = 0; i < terms.size(); ++i) sums[i] += terms[i];
}

// Each layer's means over some cells. A cell has every eighth place of one sample, or all if it has
// few.
class LayerMeans {
 public:
  LayerMeans(const ir::Program& program, std::span<const TensorId> layers, int64_t samples)
      : means_(program.tensors.size()) {
    for (const TensorId id : layers)
      means_[id].resize(samples * CellsOf(program.shape(id)) * program.shape(id)[kChannelAxis]);
  }

  void Add(int, int64_t sample, TensorId id, const TensorValues& tensor) {
    if (means_[id].empty()) return;
    const int64_t cells = CellsOf(tensor.shape), channels = tensor.shape[kChannelAxis],
                  places = std::ssize(tensor.values) / channels;
    const std::span<float> own =
        std::span(means_[id]).subspan(sample * cells * channels, cells * channels);
    for (size_t first = 0; first < tensor.values.size(); first += own.size())
      AddTo(own, tensor.values.subspan(first, std::min(own.size(), tensor.values.size() - first)));
    for (int64_t i = 0; i < std::ssize(own); ++i)
      own[i] /= static_cast<float>(CeilDiv(places - i / channels, cells));
  }

  const std::vector<float>& operator[](TensorId id) const { return means_[id]; }

 private:
  static int64_t CellsOf(const Shape& shape) {
    return std::min<int64_t>(NumElements(shape) / shape[kChannelAxis], 8);
  }

  std::vector<std::vector<float>> means_;
};

// It does not saturate. What clipping takes from a few large values must not be added to all
// others.
void RoundToSteps(std::span<float> values, float step) {
  constexpr float kShift = 0x1.8p23F;
  const float reciprocal = 1 / step;
  for (float& value : values) value = (value * reciprocal + kShift - kShift) * step;
}

// The mean of the cells' differences, without the extreme ones. The errors of a few huge values
// must not be spread over the others. It shrinks where it might be chance.
std::vector<float> Corrections(const std::vector<float>& wanted, const std::vector<float>& got,
                               size_t channels) {
  std::vector<float> corrections(channels), differences(wanted.size() / channels);
  const auto trimmed = std::ssize(differences) / 5;
  for (size_t c = 0; c < channels; ++c) {
    for (size_t cell = 0; cell < differences.size(); ++cell) {
      const float difference = wanted[cell * channels + c] - got[cell * channels + c];
      differences[cell] = std::isfinite(difference) ? difference : 0;
    }
    std::ranges::sort(differences);
    const std::span<const float> kept(differences.begin() + trimmed, differences.end() - trimmed);
    const double mean =
        std::accumulate(kept.begin(), kept.end(), 0.0) / static_cast<double>(kept.size());
    const double spread = kept.back() - kept.front(),
                 chance = spread * spread / static_cast<double>(differences.size());
    if (mean * mean > chance) corrections[c] = static_cast<float>(mean - chance / mean);
  }
  return corrections;
}

}  // namespace

absl::Status CorrectBiases(const Calibrated& calibrated, const Placement& in_float,
                           const Quants& quants, const Samples& samples, const evaluate::Crew& crew,
                           std::vector<RoundedLayer>& layers) {
  if (!calibrated.model.states.empty()) return absl::OkStatus();
  FloatModel rounded = calibrated.model;
  const ir::Program& program = rounded.program;
  const std::vector<int> first = FirstUsersOfWeights(program), producers = program.Producers();
  const bool has_masks = std::ranges::any_of(FindSoftmaxes(calibrated.model), [](const auto& site) {
    return std::ranges::any_of(site.terms, [](TensorId term) { return term >= 0; });
  });
  const Surroundings around(program);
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
    // Under a mask, most of a transformer's tokens may be padding, whose errors say nothing.
    if (first[position] == position && !rounded.notes(op.output).within &&
        !(has_masks && around.is_after_product[op.output]))
      stops.push_back(op.output);
  }
  for (TensorId id = 0; id < std::ssize(is_rounded); ++id) {
    if (is_rounded[id] || (producers[id] >= 0 && IsLayer(program.ops[producers[id]])))
      watched.push_back(id);
  }
  if (stops.size() < 2) return absl::OkStatus();
  const FloatRuns runs(rounded, watched, samples);
  const int64_t count = std::min(
      {samples.count(), kMaxTogether, kMaxTogetherBytes / runs.executable().runner_bytes()});
  if (count < 4 || runs.executable().has_state()) return absl::OkStatus();
  LayerMeans wanted(program, stops, count), got(program, stops, count);
  NFORGE_RETURN_IF_ERROR(
      FloatRuns(calibrated.model, stops, samples)
          .Run(crew, std::bind_front(&LayerMeans::Add, &wanted), [](int) {}, count));
  std::vector<std::vector<float>> corrections(is_rounded.size());
  const auto conclude = [&](TensorId id) {
    corrections[id] = Corrections(wanted[id], got[id], program.shape(id)[kChannelAxis]);
    ir::Filter filter = *layers[producers[id]].filter;
    std::ranges::transform(filter.bias, corrections[id], filter.bias.begin(), std::plus());
    layers[producers[id]].filter = std::make_shared<const ir::Filter>(std::move(filter));
  };
  return runs.RunTogether(
      crew, count, stops, std::bind_front(&LayerMeans::Add, &got), conclude,
      [&](int, int64_t, TensorId id, const TensorValues& tensor) {
        if (const std::vector<float>& added = corrections[id]; !added.empty())
          ForEachPixel(tensor, [&added](std::span<float> pixel) { AddTo(pixel, added); });
        if (is_rounded[id]) RoundToSteps(tensor.values, quants[id].value_or(ir::Quant()).scale);
      });
}

}  // namespace nforge::core::quantizer
