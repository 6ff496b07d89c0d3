#include "core/quantizer/rewrites/reader_noise.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/quantizer/model/roundings.h"

namespace nforge::core::quantizer {

ReaderNoise::ReaderNoise(Reader reader)
    : reader_(std::move(reader)), importance_(reader_.factors.size(), 1) {
  if (IsLayer(*reader_.op)) {
    const Shape& shape = reader_.op->filter->weights.shape();
    const std::vector<float> weights = FloatsOf(reader_.op->filter->weights);
    const bool is_depthwise = reader_.op->kind == kDepthwiseConv;
    const int64_t channels = std::ssize(importance_), taps = Product(shape, 2, Rank(shape));
    std::ranges::fill(importance_, 0);
    // Some tens of output channels stand for all.
    const int64_t step = is_depthwise ? 1 : CeilDiv(shape[0], 64);
    for (int64_t row = 0; row < shape[0] * shape[1];
         row += (row + 1) % shape[1] == 0 ? (step - 1) * shape[1] + 1 : 1) {
      float largest = 0;
      for (const float weight : std::span(weights).subspan(row * taps, taps)) {
        importance_[is_depthwise ? row / (shape[0] / channels) : row % channels] +=
            double{weight} * weight;
        largest = std::max(largest, std::abs(weight));
      }
      if (!is_depthwise) largest_.push_back(largest);
    }
    taps_ = static_cast<double>(taps);
  }
  signal_ =
      std::inner_product(importance_.begin(), importance_.end(), reader_.variances.begin(), 1e-30);
}

void ReaderNoise::AddImportance(absl::flat_hash_map<int, Importance>& by_factor) const {
  for (size_t c = 0; c < importance_.size(); ++c) {
    Importance& sum = by_factor[reader_.factors[c]];
    sum = {sum.of_rounding + importance_[c] / signal_, sum.of_clipping + importance_[c] / signal_};
  }
}

double ReaderNoise::OfWeights(std::span<const double> values) const {
  const size_t channels = importance_.size();
  double steps = 0, inputs = 0;
  for (size_t c = 0; c < channels; ++c) {
    const double factor = values[reader_.factors[c]];
    inputs += reader_.variances[c] / (factor * factor);
  }
  for (size_t first = 0; first < largest_.size(); first += channels) {
    double largest = 0;
    for (size_t c = 0; c < channels; ++c)
      largest = std::max(largest, largest_[first + c] * values[reader_.factors[c]]);
    steps += (largest / 127) * (largest / 127);
  }
  // Rounding the weights with regard to their inputs removes about half of their noise.
  return 0.5 * steps / 12 * inputs * taps_ / signal_;
}

}  // namespace nforge::core::quantizer
