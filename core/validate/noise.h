#ifndef NFORGE_CORE_VALIDATE_NOISE_H_
#define NFORGE_CORE_VALIDATE_NOISE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/shape.h"

namespace nforge::core {

inline constexpr double kMaxSnrDb = 150;
// Below this, the noise is half as strong as the signal, which is then of no use.
inline constexpr double kCollapsedDb = 3;
// A report lists so many of the layers that lose the most.
inline constexpr int kMaxWorstLayers = 10;

// Within plus and minus kMaxSnrDb. No noise at all gives the most.
double Decibels(double signal, double noise);

// Sums over a tensor's values in two models.
struct Difference {
  void Add(std::span<const float> wanted, std::span<const float> got);
  void Add(const Difference& other);
  double snr_db() const { return Decibels(power, noise); }

  double power = 0, noise = 0, max_error = 0, sum = 0, count = 0;
};

// The same for each channel of an output, along its second axis and along its last.
class ChannelDifferences {
 public:
  explicit ChannelDifferences(const Shape& shape);

  void Add(std::span<const float> wanted, std::span<const float> got);
  // Leaves `other` empty.
  void Take(ChannelDifferences& other);
  // How many have collapsed, if that is a quarter of an axis. Small probabilities are meant to.
  int64_t lost() const;

 private:
  struct Axis {
    // So many elements in a row are of one channel.
    int64_t run = 1;
    std::vector<Difference> channels;
  };

  std::vector<Axis> axes_;
  bool are_probabilities_ = true;
};

// The same for an output, whose signal is only what varies from sample to sample.
class OutputDifference {
 public:
  // Each `row` elements are the scores of one choice among classes. 0 if it is no such output.
  explicit OutputDifference(int64_t row = 0) : row_(row) {}

  void Add(std::span<const float> wanted, std::span<const float> got);
  // Leaves `other` empty.
  void Take(OutputDifference& other);

  double signal() const;
  double noise() const { return all_.noise; }
  double snr_db() const { return Decibels(signal(), noise()); }
  double max_error() const { return all_.max_error; }
  bool has_classes() const { return row_ > 0; }
  double agreement() const { return static_cast<double>(agreeing_) / static_cast<double>(rows_); }

 private:
  int64_t row_, samples_ = 0, rows_ = 0, agreeing_ = 0;
  Difference all_;
  std::vector<double> sums_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_VALIDATE_NOISE_H_
