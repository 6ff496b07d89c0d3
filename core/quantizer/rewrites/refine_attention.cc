#include <algorithm>
#include <cmath>
#include <map>

#include "core/quantizer/model/softmaxes.h"
#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

double MeanSquare(const Moments& probabilities) {
  return probabilities.squares / probabilities.count;
}

// Rounding to 256ths must leave less than 28 dB of the probabilities.
bool IsTooCoarse(const std::vector<Moments>& probabilities) {
  constexpr double kLeastRatio = 630;
  return !probabilities.empty() && MeanSquare(probabilities[0]) < kLeastRatio / (256 * 256 * 12);
}

// What the weights of a row add up to, unless their largest would then be above 1. A larger sum
// gives a spread row more steps and a peaked one fewer. This makes their errors alike, and is
// larger if no row was peaked.
double RowSum(const Moments& probabilities) {
  return std::clamp(
      std::max(std::pow(MeanSquare(probabilities), -0.25), 3 / probabilities.range().hi), 4.0,
      256.0);
}

}  // namespace

void RefineAttention(FloatModel& model, const ChannelStatistics& statistics) {
  const std::vector<int> uses = model.program.UseCounts();
  // By a softmax's result and its views: the softmax.
  std::map<TensorId, Op> softmaxes;
  for (const SoftmaxSite& site : FindSoftmaxes(model)) {
    const Op& op = model.program.ops[site.softmax];
    if (std::ranges::all_of(site.terms, [](TensorId term) { return term < 0; }) &&
        op.output < std::ssize(statistics.channels) && IsTooCoarse(statistics.channels[op.output]))
      softmaxes[op.output] = op;
  }
  Rewrite(model, [&](ir::Builder& b, const Op& op, int) {
    const auto found = op.inputs.empty() ? softmaxes.end() : softmaxes.find(op.inputs[0]);
    if (found == softmaxes.end() || uses[op.inputs[0]] != 1) return -1;
    const Op softmax = found->second;
    const Shape rows = b.shape(op.inputs[0]);
    if (op.kind == kReshape) softmaxes[op.output] = softmax;
    if (op.kind != kBatchMatMul || rows.back() != b.shape(softmax.output).back()) return -1;
    const auto within = [&model](TensorId x, Interval range) {
      model.notes(x).within = range;
      return x;
    };
    const Moments& probabilities = statistics.channels[softmax.output][0];
    const double sum = RowSum(probabilities), keys = static_cast<double>(rows.back());
    const TensorId scores = b.Reshape(softmax.inputs[0], rows);
    const TensorId powers =
        within(b.Unary(kExp, within(b.Binary(kSub, scores, b.Reduce(kReduceMax, scores, {2})),
                                    {-std::log(600), 0})),
               {0, 1});
    // The softmax only says roughly how far a row must shrink. The division makes up for its error.
    const TensorId part = within(b.Clamp(b.Scale(b.Reduce(kReduceMax, op.inputs[0], {2}), sum),
                                         {std::clamp(sum / keys, 1.0 / 255, 0.5), 1}),
                                 {0, 1});
    const TensorId weights = within(b.Binary(kMul, powers, part), {0, 1});
    const TensorId sums =
        within(ApplyLinear(b, b.Reshape(weights, {rows[0] * rows[1], rows[2]}),
                           ir::Constant::FromReals({1, rows[2]}, std::vector<double>(rows[2], 1))),
               {0, (keys > 384 ? 2 : 1.5) * sum});
    // It has room for rows that are eight times as peaked. Its square would have too few steps.
    const double most = std::min(std::sqrt(8 * probabilities.range().hi), 1.0);
    const TensorId root =
        b.Reshape(within(b.Unary(kRsqrt, sums), {0, most}), {rows[0], rows[1], 1});
    return b.Binary(kMul, b.Binary(kMul, MultiplyMatrices(b, weights, op.inputs[1]), root), root);
  });
}

}  // namespace nforge::core::quantizer
