#include <algorithm>
#include <cmath>
#include <map>

#include "core/quantizer/model/softmaxes.h"
#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

// The weights of a row add up to about this, unless their largest would then be above 1.
constexpr double kRowSum = 4;

// Rounding to 256ths must leave less than 26 dB of the probabilities.
bool IsTooCoarse(const std::vector<Moments>& probabilities) {
  constexpr double kLeastRatio = 400;
  return !probabilities.empty() &&
         probabilities[0].squares / probabilities[0].count < kLeastRatio / (256 * 256 * 12);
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
    const TensorId scores = b.Reshape(softmax.inputs[0], rows);
    const TensorId powers =
        within(b.Unary(kExp, within(b.Binary(kSub, scores, b.Reduce(kReduceMax, scores, {2})),
                                    {-std::log(600), 0})),
               {0, 1});
    // The softmax only says roughly how far a row must shrink. The division makes up for its error.
    const TensorId part = within(
        b.Clamp(b.Scale(b.Reduce(kReduceMax, op.inputs[0], {2}), kRowSum), {1.0 / 255, 1}), {0, 1});
    const TensorId weights = within(b.Binary(kMul, powers, part), {0, 1});
    const TensorId sums =
        within(ApplyLinear(b, b.Reshape(weights, {rows[0] * rows[1], rows[2]}),
                           ir::Constant::FromReals({1, rows[2]}, std::vector<double>(rows[2], 1))),
               {0, 1.5 * kRowSum});
    const TensorId root = within(b.Unary(kRsqrt, sums), {0, 1}),
                   share = within(b.Binary(kMul, root, root), {0, 1});
    const TensorId weighed = MultiplyMatrices(b, weights, op.inputs[1]);
    return b.Binary(kMul, weighed, b.Reshape(share, {rows[0], rows[1], 1}));
  });
}

}  // namespace nforge::core::quantizer
