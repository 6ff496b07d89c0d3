#include "core/validate/noise.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace nforge::core {

double Decibels(double signal, double noise) {
  if (noise == 0) return kMaxSnrDb;
  const double ratio = 10 * std::log10(signal / noise);
  // Hundredths hide the last bits of the C library's logarithm.
  return std::isnan(ratio) ? -kMaxSnrDb
                           : std::round(100 * std::clamp(ratio, -kMaxSnrDb, kMaxSnrDb)) / 100;
}

void Difference::Add(std::span<const float> wanted, std::span<const float> got) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    double error = std::abs(double{wanted[i]} - got[i]);
    if (std::isfinite(error)) {
      power += double{wanted[i]} * wanted[i];
    } else {
      // An infinity or a NaN is right only where the source has the same.
      const bool is_same = wanted[i] == got[i] || (std::isnan(wanted[i]) && std::isnan(got[i]));
      error = is_same ? 0 : std::numeric_limits<float>::max();
    }
    noise += error * error;
    max_error = std::max(max_error, error);
  }
}

void Difference::Add(const Difference& other) {
  power += other.power;
  noise += other.noise;
  max_error = std::max(max_error, other.max_error);
}

void OutputDifference::Add(std::span<const float> wanted, std::span<const float> got) {
  all_.Add(wanted, got);
  sums_.resize(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) sums_[i] += std::isfinite(wanted[i]) ? wanted[i] : 0;
  ++samples_;
  for (size_t first = 0; row_ > 0 && first < wanted.size(); first += row_, ++rows_) {
    const auto top = [&](std::span<const float> all) {
      return std::ranges::max_element(all.subspan(first, row_)) - all.begin();
    };
    agreeing_ += top(wanted) == top(got) ? 1 : 0;
  }
}

void OutputDifference::Take(OutputDifference& other) {
  all_.Add(other.all_);
  sums_.resize(std::max(sums_.size(), other.sums_.size()));
  std::ranges::transform(other.sums_, sums_, sums_.begin(), std::plus());
  samples_ += other.samples_;
  rows_ += other.rows_;
  agreeing_ += other.agreeing_;
  other = OutputDifference(row_);
}

double OutputDifference::signal() const {
  double steady = 0;
  for (const double sum : sums_) steady += sum * sum / static_cast<double>(samples_);
  // With one sample, or an output that never changes, all of it is the signal.
  return all_.power - steady > 1e-12 * all_.power ? all_.power - steady : all_.power;
}

}  // namespace nforge::core
