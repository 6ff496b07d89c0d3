#ifndef NFORGE_CORE_QUANTIZER_REWRITES_READER_NOISE_H_
#define NFORGE_CORE_QUANTIZER_REWRITES_READER_NOISE_H_

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// A layer or a norm that reads tensors with factors.
struct Reader {
  const Op* op = nullptr;
  // For each of its input channels.
  std::vector<int> factors;
  std::vector<double> variances;
};

struct Importance {
  double of_rounding = 0, of_clipping = 0;
};

// The noise that a reader gets, as a part of its signal.
class ReaderNoise {
 public:
  explicit ReaderNoise(Reader reader);

  // Adds what an error of variance 1 in each input channel causes.
  void AddImportance(absl::flat_hash_map<int, Importance>& by_factor) const;

  // From rounding its weights, once they have taken in the factors' `values`.
  double OfWeights(std::span<const double> values) const;

 private:
  Reader reader_;
  std::vector<double> importance_;
  // For each output channel that is looked at, each input channel's largest weight.
  std::vector<float> largest_;
  double taps_ = 1, signal_ = 0;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_REWRITES_READER_NOISE_H_
