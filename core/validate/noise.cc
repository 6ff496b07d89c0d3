#include "core/validate/noise.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

namespace nforge::core {

double Decibels(double signal, double noise) {
  if (noise == 0) return kMaxSnrDb;
  const double ratio = 10 * std::log10(signal / noise);
  // Hundredths hide the last bits of the C library's logarithm.
  return std::isnan(ratio) ? -kMaxSnrDb
                           : std::round(100 * std::clamp(ratio, -kMaxSnrDb, kMaxSnrDb)) / 100;
}

void Difference::Add(std::span<const float> wanted, std::span<const float> got) {
  count += static_cast<double>(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    double error = std::abs(double{wanted[i]} - got[i]);
    if (std::isfinite(error)) {
      power += double{wanted[i]} * wanted[i];
      sum += wanted[i];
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
  sum += other.sum;
  count += other.count;
  noise += other.noise;
  max_error = std::max(max_error, other.max_error);
}

ChannelDifferences::ChannelDifferences(const Shape& shape) {
  if (Rank(shape) < 2 || NumElements(shape) == 0) return;
  axes_.push_back({Product(shape, 2, Rank(shape)), std::vector<Difference>(shape[1])});
  if (Rank(shape) > 2) axes_.push_back({1, std::vector<Difference>(shape.back())});
}

void ChannelDifferences::Add(std::span<const float> wanted, std::span<const float> got) {
  are_probabilities_ &= std::ranges::all_of(wanted, [](float x) { return x >= 0 && x <= 1; });
  for (auto& [run, channels] : axes_) {
    for (size_t first = 0, channel = 0; first < wanted.size(); first += run) {
      channels[channel].Add(wanted.subspan(first, run), got.subspan(first, run));
      channel = channel + 1 == channels.size() ? 0 : channel + 1;
    }
  }
}

void ChannelDifferences::Take(ChannelDifferences& other) {
  are_probabilities_ &= other.are_probabilities_;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    for (size_t c = 0; c < axes_[axis].channels.size(); ++c)
      axes_[axis].channels[c].Add(std::exchange(other.axes_[axis].channels[c], {}));
  }
}

int64_t ChannelDifferences::lost() const {
  constexpr double kLeastValues = 8;
  for (const auto& [run, channels] : axes_) {
    const int64_t lost = std::ranges::count_if(channels, [](const Difference& channel) {
      return channel.count >= kLeastValues && channel.power > 0 && channel.snr_db() < kCollapsedDb;
    });
    if (!are_probabilities_ && 4 * lost >= std::ssize(channels)) return lost;
  }
  return 0;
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
