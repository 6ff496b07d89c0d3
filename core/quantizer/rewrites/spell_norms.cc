#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

// So many squares of 8-bit values fit an accumulator.
constexpr int64_t kMaxSquares = 1 << 17;

// In 8 bits, a variance and its reciprocal root are precise only over a ratio of about 16. Rows
// that differ by more get a factor for each band of variances, which is constant outside its band.
// Returns the bands' edges, from the top, with epsilon and with room for unseen rows.
std::vector<double> BandEdges(const RowSpread& spread, double epsilon) {
  constexpr double kBand = 16, kMaxBands = 3;
  const double top = std::max(1.5 * spread.greatest_variance + epsilon, 1e-20);
  const double bottom = std::clamp(spread.least_variance / 1.5 + epsilon,
                                   top / std::pow(kBand, kMaxBands + 1), top / 4);
  const double count =
      std::clamp(std::ceil(std::log(top / bottom / 1.5) / std::log(kBand)), 1.0, kMaxBands);
  // A factor must saturate at a whole step, or every row below its band would be off.
  const double ratio = std::pow(std::floor(255 * std::pow(bottom / top, 0.5 / count)) / 255, 2);
  std::vector<double> edges = {top};
  while (static_cast<double>(edges.size()) <= count) edges.push_back(edges.back() * ratio);
  return edges;
}

class NormSpeller {
 public:
  NormSpeller(FloatModel& model, ir::Builder& builder, const Op& norm, const RowSpread& spread)
      : model_(model),
        b_(builder),
        norm_(norm),
        spread_(spread),
        shape_(b_.shape(norm.output)),
        rows_(shape_[0] * shape_[2]),
        length_(shape_[1] * shape_[3]),
        divisors_(model.notes(norm.inputs[0]).divisors) {}

  struct Spelled {
    TensorId result = -1;
    // As rows that still have their means, for the layers that ignore those. -1 if there is none.
    TensorId with_means = -1;
  };

  Spelled Run() {
    // Each row's elements become neighbours.
    const Permutation order =
        shape_[1] > 1 && shape_[2] > 1 ? Permutation{0, 2, 1, 3} : IdentityPermutation(4);
    const TensorId rows = b_.Reshape(b_.Transpose(norm_.inputs[0], order), {rows_, length_});
    const TensorId means = norm_.kind == kStandardize ? MeansOf(rows) : -1;
    const TensorId centred =
        means < 0 ? rows : b_.Binary(kSub, rows, divisors_.empty() ? means : Spread(means, 1));
    FindFactors(centred);
    Spelled spelled;
    // Scaling the rows as they came spares them a rounding.
    if (means >= 0 && shape_[1] * shape_[2] == 1 && spread_.greatest_offset < 1) {
      spelled.with_means = Normalized(rows);
      spelled.result = LessMeans(spelled.with_means, Normalized(means));
    } else {
      spelled.result = Normalized(centred);
    }
    spelled.result = b_.Transpose(b_.Reshape(spelled.result, Permute(shape_, order)), order);
    return spelled;
  }

 private:
  TensorId Within(TensorId x, Interval range) {
    model_.notes(x).within = range;
    return x;
  }

  // The clamp costs nothing, since the 8 bits saturate there.
  TensorId Saturated(TensorId x, Interval range) { return Within(b_.Clamp(x, range), range); }

  TensorId MeansOf(TensorId rows) {
    // A mean needs little precision, so its range has room for any that calibration has not seen.
    const double most =
        std::max({1.5 * spread_.greatest_mean, std::sqrt(spread_.least_variance) / 2,
                  spread_.greatest_value / 1000, 1e-20});
    std::vector<double> weights = divisors_.empty() ? std::vector<double>(length_, 1) : divisors_;
    for (double& weight : weights) weight /= static_cast<double>(length_);
    return Within(ApplyLinear(b_, rows, ir::Constant::FromReals({1, length_}, weights)),
                  {-most, most});
  }

  // A number for each row, times `gain`, in the units of each channel.
  TensorId Spread(TensorId column, double gain) {
    std::vector<double> weights(length_, gain);
    for (size_t c = 0; c < divisors_.size(); ++c) weights[c] /= divisors_[c];
    return ApplyLinear(b_, column, ir::Constant::FromReals({length_, 1}, weights));
  }

  // A depthwise convolution with two taps subtracts within its accumulator, and later takes the
  // norm's gains too. The means are small, so they are enlarged before they are rounded.
  TensorId LessMeans(TensorId rows, TensorId means) {
    const double weight =
        std::ceil(127 * std::clamp(spread_.greatest_offset / 2, 0.125, 0.5)) / 127;
    const TensorId first = b_.Reshape(rows, {1, rows_, 1, length_});
    const std::array taps = {first, b_.Reshape(Spread(means, 1 / weight), {1, rows_, 1, length_})};
    std::vector<double> weights;
    for (int64_t c = 0; c < length_; ++c) weights.insert(weights.end(), {1, -weight});
    const TensorId image = b_.Transpose(b_.Concat(taps, 2), Inverse(ChannelsLast()));
    return b_.Transpose(b_.Add({.kind = kDepthwiseConv,
                                .inputs = {image},
                                .window = {.size = {1, 2}},
                                .filter = std::make_shared<const ir::Filter>(
                                    ir::Filter{ir::Constant::FromReals({length_, 1, 1, 2}, weights),
                                               std::vector<double>(length_)})},
                               {1, length_, rows_, 1}),
                        ChannelsLast());
  }

  void FindFactors(TensorId centred) {
    const std::vector<double> edges = BandEdges(spread_, norm_.value);
    const auto length = static_cast<double>(length_);
    double unit = std::sqrt(length), span = ir::kInfinity, top = 1;
    for (size_t band = 0; band + 1 < edges.size(); ++band) {
      const TensorId own = FactorOfBand(centred, edges[band + 1], edges[band]);
      const double own_span = std::sqrt(edges[band] / edges[band + 1]),
                   own_top = 1 / std::sqrt(edges[band + 1] * length);
      if (band > 0) unit *= std::sqrt(edges[band] * length);
      // Up to this ratio, two bands' factors share 8 bits better than the rows bear another
      // rounding.
      constexpr double kMaxSpan = 20;
      const bool shares = span * own_span <= kMaxSpan;
      span = shares ? span * own_span : own_span;
      top = shares ? top * own_top : own_top;
      if (!shares) factors_.push_back(own);
      if (shares) factors_.back() = Within(b_.Binary(kMul, factors_.back(), own), {0, top});
    }
    factors_.back() = b_.Scale(factors_.back(), unit);
  }

  TensorId Normalized(TensorId x) {
    for (const TensorId factor : factors_) x = b_.Binary(kMul, x, factor);
    return x;
  }

  // Squares would lose too much in 8 bits. A matrix product adds them up in 32.
  TensorId SumOfSquares(TensorId rows) {
    const int64_t parts = CeilDiv(length_, kMaxSquares), each = CeilDiv(length_, parts);
    rows = b_.Pad(kPad, rows, {0, 0}, {0, parts * each - length_});
    const TensorId left = b_.Reshape(rows, {rows_ * parts, 1, each});
    const TensorId sums = MultiplyMatrices(b_, left, b_.Reshape(rows, {rows_ * parts, each, 1}));
    if (parts == 1) return sums;
    return ApplyLinear(b_, b_.Reshape(sums, {rows_, parts}),
                       ir::Constant::FromReals({1, parts}, std::vector<double>(parts, 1)));
  }

  // One over the root of a row's sum of squares, for variances between `low` and `high`.
  TensorId FactorOfBand(TensorId centred, double low, double high) {
    const auto length = static_cast<double>(length_);
    if (!divisors_.empty()) {
      // A larger value would saturate the band's sum by itself, so lower bands see small channels
      // finely.
      const double most = std::min(std::sqrt(high * length), 1.1 * spread_.greatest_value + 1e-20);
      centred = ApplyGains(b_, centred, 1, divisors_);
      Within(std::ranges::find_if(b_.program().ops | std::views::reverse, IsLayer)->output,
             {-most, most});
    }
    TensorId sum = Saturated(SumOfSquares(centred), {0, high * length});
    if (norm_.value > low / 500)
      sum = Saturated(b_.Binary(kAdd, sum, b_.Scalar(std::min(norm_.value, high) * length)),
                      {0, high * length});
    return b_.Reshape(Saturated(b_.Unary(kRsqrt, sum), {0, 1 / std::sqrt(low * length)}),
                      {rows_, 1});
  }

  FloatModel& model_;
  ir::Builder& b_;
  const Op& norm_;
  const RowSpread& spread_;
  const Shape shape_;
  const int64_t rows_, length_;
  const std::vector<double> divisors_;
  // Their product is one over each row's deviation.
  std::vector<TensorId> factors_;
};

}  // namespace

void SpellNorms(FloatModel& model, const ChannelStatistics& statistics) {
  // By a norm's result and its views.
  std::map<TensorId, TensorId> with_means;
  Rewrite(model, [&](ir::Builder& b, const Op& op, int) {
    if (IsNorm(op.kind)) {
      const NormSpeller::Spelled spelled =
          NormSpeller(model, b, op, statistics.spreads[op.output]).Run();
      if (spelled.with_means >= 0) with_means[op.output] = spelled.with_means;
      return spelled.result;
    }
    const auto found = op.inputs.empty() ? with_means.end() : with_means.find(op.inputs[0]);
    if (found != with_means.end() && op.kind == kReshape) with_means[op.output] = found->second;
    if (found == with_means.end() || !model.notes(op.output).ignores_mean) return -1;
    Op layer = op;
    layer.inputs = {found->second};
    return b.Add(std::move(layer), b.shape(op.output));
  });
}

}  // namespace nforge::core::quantizer
