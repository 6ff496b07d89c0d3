#include "core/quantizer/statistics/extremes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

namespace nforge::core::quantizer {
namespace {

// The exponent and four more bits of 2^-32.
constexpr int kShift = 19, kFirstBin = (127 - 32) << 4;

}  // namespace

int Extremes::BinOf(float magnitude) {
  return std::clamp(
      static_cast<int>(std::bit_cast<uint32_t>(std::abs(magnitude)) >> kShift) - kFirstBin, 0,
      kBins - 1);
}

double Extremes::MiddleOf(int bin) {
  return std::bit_cast<float>((2 * (bin + kFirstBin) + 1) << (kShift - 1));
}

// Of some values that lie far apart in the tensor, only the least and the greatest are counted. Two
// extreme ones are seldom among them.
double Extremes::Add(std::span<const float> values, ColumnSums& scratch) {
  double squares = 0;
  constexpr int64_t kTile = 256;
  const int64_t size = std::ssize(values), rows = std::clamp<int64_t>(size / 1024, 1, 32),
                width = size / rows;
  const auto add = [&](const float* first, int64_t height, int64_t columns) {
    scratch.Clear(columns);
    scratch.AddRows(first, height, width, columns);
    float least = INFINITY, most = -INFINITY, nonzero = 0;
    for (int64_t c = 0; c < columns; ++c) {
      least = std::min(least, scratch.least[c]);
      most = std::max(most, scratch.most[c]);
      nonzero += scratch.nonzero[c];
      squares += scratch.squares[c];
      bins_[0][BinOf(scratch.least[c])] += scratch.least[c] < 0 ? 1 : 0;
      bins_[1][BinOf(scratch.most[c])] += scratch.most[c] > 0 ? 1 : 0;
    }
    range_ = range_.Union({least, most});
    nonzero_ += static_cast<int64_t>(nonzero);
  };
  for (int64_t first = 0; first < width; first += kTile)
    add(&values[first], rows, std::min(kTile, width - first));
  if (size > rows * width) add(&values[rows * width], 1, size - rows * width);
  count_ += size;
  has_nan_ |= std::isnan(squares);
  return squares;
}

void Extremes::Add(const Extremes& other) {
  for (const int side : {0, 1})
    std::ranges::transform(bins_[side], other.bins_[side], bins_[side].begin(), std::plus());
  range_ = range_.Union(other.range_);
  count_ += other.count_;
  nonzero_ += other.nonzero_;
  has_nan_ |= other.has_nan_;
}

double Extremes::ClippingError(Interval kept, Interval needed) const {
  double error = 0;
  const Interval seen = needed.Clamp(range_);
  for (const int side : {0, 1}) {
    const double edge = side == 0 ? -kept.lo : kept.hi, farthest = side == 0 ? -seen.lo : seen.hi;
    if (farthest <= edge) continue;
    for (int bin = BinOf(static_cast<float>(edge)),
             last = BinOf(static_cast<float>(side == 0 ? range_.lo : range_.hi));
         bin <= last; ++bin) {
      const double excess =
          std::max((bin == last ? farthest : std::min(MiddleOf(bin), farthest)) - edge, 0.0);
      error += bins_[side][bin] * excess * excess;
    }
  }
  return error;
}

bool Extremes::LooksMasked() const {
  if (range_.lo > -1000 || range_.hi > -range_.lo / 10) return false;
  const auto bin = [this](double part) {
    return bins_[0].begin() + BinOf(static_cast<float>(range_.lo * part));
  };
  return std::all_of(bin(0.1), bin(0.25), [](uint32_t count) { return count == 0; });
}

}  // namespace nforge::core::quantizer
