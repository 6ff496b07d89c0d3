#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_MOMENTS_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_MOMENTS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/quantizer/model/float_runs.h"
#include "core/quantizer/statistics/factors.h"

namespace nforge::core::quantizer {

// Of one channel of a tensor, over all samples.
struct Moments {
  void Add(const Moments& other);
  // As if `offset` had been added to each value.
  void Shift(double offset);
  double mean() const { return sum / count; }
  double variance() const { return std::max(squares / count - mean() * mean(), 0.0); }
  // With zero. `rank` 1 leaves out the most extreme sample on either side, if there are two.
  Interval range(int rank = 0) const {
    return Interval{0, 0}.Union(
        {least[std::isfinite(least[1]) ? rank : 0], most[std::isfinite(most[1]) ? rank : 0]});
  }

  // Of the most extreme sample and of the next.
  float least[2] = {INFINITY, INFINITY}, most[2] = {-INFINITY, -INFINITY};
  double sum = 0, squares = 0, count = 0;
};

// Of the rows that a norm divides by their deviations.
struct RowSpread {
  void Add(const RowSpread& other);

  double least_variance = ir::kInfinity, greatest_variance = 0;
  // Of a value less its row's mean, of a mean, and of a mean over its row's deviation.
  double greatest_value = 0, greatest_mean = 0, greatest_offset = 0;
};

// What the first pass over the samples finds, by tensor.
struct ChannelStatistics {
  // One for each of the numbers in the tensor's ChannelMap.
  std::vector<std::vector<Moments>> channels;
  // By a norm's result.
  std::vector<RowSpread> spreads;
  int64_t samples = 0;
};

absl::StatusOr<ChannelStatistics> MeasureChannels(const FloatModel& model,
                                                  std::span<const TensorId> measured,
                                                  const Factors& factors, const Samples& samples,
                                                  const evaluate::Crew& crew);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_MOMENTS_H_
