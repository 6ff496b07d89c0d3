#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

struct SplitNorm {
  // Without gains and biases.
  TensorId plain = -1;
  std::shared_ptr<const ir::Filter> affine;
  bool centres = false;
};

// A linear layer that also applies a norm's gains and biases. If its weights add up to zero, it
// does not see the rows' means.
std::shared_ptr<const ir::Filter> Absorbing(const ir::Filter& layer, const SplitNorm& norm) {
  const std::vector<double> gains = norm.affine->weights.Reals();
  std::vector<float> weights = FloatsOf(layer.weights);
  std::vector<double> biases = layer.bias;
  for (size_t feature = 0; feature < biases.size(); ++feature) {
    const std::span<float> row = std::span(weights).subspan(feature * gains.size(), gains.size());
    double mean = 0;
    for (size_t c = 0; c < row.size(); ++c) {
      biases[feature] += row[c] * norm.affine->bias[c];
      mean += norm.centres ? row[c] * gains[c] / static_cast<double>(row.size()) : 0;
    }
    for (size_t c = 0; c < row.size(); ++c) row[c] = static_cast<float>(row[c] * gains[c] - mean);
  }
  return std::make_shared<const ir::Filter>(
      ir::Filter{FloatConstant(layer.weights.shape(), weights), std::move(biases)});
}

}  // namespace

void SplitNorms(FloatModel& model) {
  const std::vector<int> first = FirstUsersOfWeights(model.program);
  std::vector<int> users(first.size());
  for (const int position : first) ++users[position];
  // By the norms over the last axis, and their views.
  std::map<TensorId, SplitNorm> norms;
  Rewrite(model, [&](ir::Builder& b, const Op& op, int position) {
    const Shape out = b.shape(op.output);
    if (IsNorm(op.kind)) {
      const std::vector<double> gains = op.filter->weights.Reals();
      Op plain = op;
      plain.filter =
          ir::GainFilter(std::vector<double>(gains.size(), 1), std::vector<double>(gains.size()));
      const TensorId x = b.Add(std::move(plain), out);
      if (std::ranges::max(op.filter->bias) == 0 && std::ranges::min(op.filter->bias) == 0 &&
          std::ranges::min(gains) == std::ranges::max(gains))
        return b.Scale(x, static_cast<float>(gains[0]));
      if (out[1] * out[2] == 1) norms[op.output] = {x, op.filter, op.kind == kStandardize};
      return ApplyGains(b, b.Reshape(x, {out[0] * out[1], out[2] * out[3]}), 1, gains,
                        op.filter->bias);
    }
    const auto found = op.inputs.empty() ? norms.end() : norms.find(op.inputs[0]);
    if (found == norms.end() ||
        b.shape(op.inputs[0]).back() != std::ssize(found->second.affine->bias))
      return -1;
    if (op.kind == kReshape) norms[op.output] = found->second;
    if (op.kind != kFullyConnected || users[position] != 1) return -1;
    Op layer = op;
    layer.inputs = {b.Reshape(found->second.plain, b.shape(op.inputs[0]))};
    layer.filter = Absorbing(*op.filter, found->second);
    model.notes(op.output).ignores_mean = true;
    return b.Add(std::move(layer), out);
  });
  RemoveCopies(model);
}

}  // namespace nforge::core::quantizer
