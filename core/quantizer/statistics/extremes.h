#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_EXTREMES_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_EXTREMES_H_

#include <array>
#include <cstdint>
#include <span>

#include "core/quantizer/model/float_model.h"
#include "core/quantizer/statistics/column_sums.h"

namespace nforge::core::quantizer {

// How many of a tensor's values lie how far from zero. It is exact only far out, which is where a
// range may be cut. It needs no range ahead, and the order of the values does not matter.
class Extremes {
 public:
  // Returns the sum of their squares.
  double Add(std::span<const float> values, ColumnSums& scratch);
  void Add(const Extremes& other);

  Interval range() const { return range_; }
  bool is_finite() const { return !has_nan_ && range_.magnitude() < 1e30; }
  double count() const { return static_cast<double>(count_); }
  // Zero is never rounded.
  double nonzero() const { return static_cast<double>(nonzero_); }

  // The sum of the squared errors of clamping to `kept`, for values that `needed` clamps anyway.
  double ClippingError(Interval kept, Interval needed) const;

  // Some values lie far below all others, as a mask puts them.
  bool LooksMasked() const;

 private:
  // 16 for each power of two.
  static constexpr int kBins = 1024;
  static int BinOf(float magnitude);
  static double MiddleOf(int bin);

  // Below zero, and above.
  std::array<std::array<uint32_t, kBins>, 2> bins_ = {};
  Interval range_ = Interval::Empty();
  int64_t count_ = 0, nonzero_ = 0;
  bool has_nan_ = false;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_EXTREMES_H_
