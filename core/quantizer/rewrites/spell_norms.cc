#include <algorithm>
#include <cmath>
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

  TensorId Run() {
    // Each row's elements become neighbours.
    const Permutation order =
        shape_[1] > 1 && shape_[2] > 1 ? Permutation{0, 2, 1, 3} : IdentityPermutation(4);
    const TensorId rows = b_.Reshape(b_.Transpose(norm_.inputs[0], order), {rows_, length_});
    const TensorId centred = norm_.kind == kStandardize ? Centred(rows) : rows;
    // Reading the rows as they came spares a rounding.
    TensorId x =
        model_.notes(norm_.output).ignores_mean && spread_.greatest_offset < 1 ? rows : centred;
    const std::vector<double> edges = BandEdges(spread_, norm_.value);
    double unit = std::sqrt(length_), span = 1, top = 1;
    TensorId factor = -1;
    for (size_t band = 0; band + 1 < edges.size(); ++band) {
      const TensorId own = FactorOfBand(centred, edges[band + 1], edges[band]);
      const double own_span = std::sqrt(edges[band] / edges[band + 1]);
      if (band > 0) unit *= std::sqrt(edges[band] * static_cast<double>(length_));
      // The factors of two bands share 8 bits better than x bears another rounding.
      if (factor >= 0 && span * own_span > Tune("SPAN", 24)) {
        x = b_.Binary(kMul, x, std::exchange(factor, -1));
        span = top = 1;
      }
      span *= own_span;
      top /= std::sqrt(edges[band + 1] * static_cast<double>(length_));
      factor = factor < 0 ? own : Within(b_.Binary(kMul, factor, own), {0, top});
    }
    x = b_.Scale(b_.Binary(kMul, x, factor), unit);
    return b_.Transpose(b_.Reshape(x, Permute(shape_, order)), order);
  }

 private:
  TensorId Within(TensorId x, Interval range) {
    model_.notes(x).within = range;
    return x;
  }

  // The clamp costs nothing, since the 8 bits saturate there.
  TensorId Saturated(TensorId x, Interval range) { return Within(b_.Clamp(x, range), range); }

  TensorId Centred(TensorId rows) {
    // A mean needs little precision, so its range has room for any that calibration has not seen.
    const double most =
        std::max({1.5 * spread_.greatest_mean, std::sqrt(spread_.least_variance) / 2,
                  spread_.greatest_value / 1000, 1e-20});
    const auto length = static_cast<double>(length_);
    std::vector<double> weights = divisors_.empty() ? std::vector<double>(length_, 1) : divisors_,
                        back;
    for (double& weight : weights) {
      back.push_back(1 / weight);
      weight /= length;
    }
    const TensorId mean = Within(
        ApplyLinear(b_, rows, ir::Constant::FromReals({1, length_}, weights)), {-most, most});
    return b_.Binary(kSub, rows,
                     divisors_.empty()
                         ? mean
                         : ApplyLinear(b_, mean, ir::Constant::FromReals({length_, 1}, back)));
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
      centred = Within(ApplyGains(b_, centred, 1, divisors_), {-most, most});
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
};

}  // namespace

void SpellNorms(FloatModel& model, const ChannelStatistics& statistics) {
  Rewrite(model, [&](ir::Builder& b, const Op& op, int) {
    return IsNorm(op.kind) ? NormSpeller(model, b, op, statistics.spreads[op.output]).Run() : -1;
  });
}

}  // namespace nforge::core::quantizer
