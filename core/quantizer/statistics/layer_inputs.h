#ifndef NFORGE_CORE_QUANTIZER_STATISTICS_LAYER_INPUTS_H_
#define NFORGE_CORE_QUANTIZER_STATISTICS_LAYER_INPUTS_H_

#include <bit>
#include <cstdint>
#include <vector>

#include "core/quantizer/model/float_runs.h"

namespace nforge::core::quantizer {

// Some of the windows that a layer multiplies its weights with, drawn evenly from all samples. A
// row has a value for each input channel and tap, in the order of one output channel's weights.
class LayerInputs {
 public:
  LayerInputs() = default;
  // `share` is 1, or less to save memory.
  LayerInputs(const ir::Program& program, const Op& layer, int64_t samples, double share);

  // The memory that a share of 1 takes. 0 if the layer's weights gain nothing from its inputs.
  static int64_t BytesFor(const ir::Program& program, const Op& layer, int64_t samples);

  // The columns are rounded in blocks of this many, each on its own.
  static int64_t BlockOf(const Op& layer);

  // Threads may add different samples at once.
  void Add(int64_t sample, const TensorValues& input);

  int64_t rows() const { return rows_; }
  float at(int64_t row, int64_t column) const {
    return std::bit_cast<float>(uint32_t{values_[row * columns_ + column]} << 16);
  }

 private:
  ir::Window window_;
  // Of the result: batch, height and width.
  Shape places_;
  ir::Pair before_ = {};
  int64_t samples_ = 0, rows_ = 0, columns_ = 0;
  // The upper halves of floats, which are as precise as the 8 bits that the layer will get.
  std::vector<uint16_t> values_;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_STATISTICS_LAYER_INPUTS_H_
