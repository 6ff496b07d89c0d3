#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_FACTORS_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_FACTORS_H_

#include <utility>
#include <vector>

#include "core/quantizer/model/chains.h"
#include "core/quantizer/model/channel_map.h"

namespace nforge::core::quantizer {

// A layer can divide each channel of its result by a factor, if the layers that read it multiply
// that back. In between, the factors pass through ReLUs, pools, views, sums and gates. This says
// which elements of which tensors must have the same factor. Each factor has a number, and factor 0
// must stay 1.
struct Factors {
  static Factors Find(const FloatModel& model, std::span<const Chain> chains);

  int count = 1;
  // For each tensor, its elements' factors.
  std::vector<ChannelMap> of;
  // The activations that factors pass through, if those are respelled with a gate of their own.
  std::vector<std::pair<const Chain*, Gate>> gated;
  // Factors of a product's two sides, of which one must be the other's reciprocal. Each is in one
  // pair at most.
  std::vector<std::pair<int, int>> reciprocals;
};

// For each operator, the first one that has the same weights, as the steps of a loop do.
std::vector<int> FirstUsersOfWeights(const ir::Program& program);

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_FACTORS_H_
