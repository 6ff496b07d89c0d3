#include "core/quantizer/statistics/layer_inputs.h"

#include <algorithm>

namespace nforge::core::quantizer {
namespace {

int64_t ColumnsOf(const ir::Program& program, const Op& layer) {
  const Shape& weights = layer.filter->weights.shape();
  return program.shape(layer.inputs[0])[kChannelAxis] * Product(weights, 2, Rank(weights));
}

int64_t RowsOf(const ir::Program& program, const Op& layer, int64_t samples) {
  const Shape &weights = layer.filter->weights.shape(), &out = program.shape(layer.output);
  if (layer.kind == kTransposeConv || NumElements(weights) == weights[0]) return 0;
  constexpr int64_t kRowsForEachColumn = 6;
  const int64_t wanted =
      std::clamp<int64_t>(kRowsForEachColumn * LayerInputs::BlockOf(layer), 256, 4096);
  return std::min(wanted, NumElements({samples, NumElements(out) / out[kChannelAxis]}));
}

}  // namespace

int64_t LayerInputs::BlockOf(const Op& layer) {
  // Larger blocks gain little more, and cost with their square.
  constexpr int64_t kMaxBlock = 288;
  const Shape& weights = layer.filter->weights.shape();
  const int64_t taps = Product(weights, 2, Rank(weights));
  if (taps > kMaxBlock) return kMaxBlock;
  return taps * CeilDiv(weights[1], CeilDiv(weights[1], kMaxBlock / taps));
}

int64_t LayerInputs::BytesFor(const ir::Program& program, const Op& layer, int64_t samples) {
  return NumElements(
      {RowsOf(program, layer, samples), ColumnsOf(program, layer), sizeof(uint16_t)});
}

LayerInputs::LayerInputs(const ir::Program& program, const Op& layer, int64_t samples, double share)
    : window_(layer.window),
      samples_(samples),
      rows_(static_cast<int64_t>(share * static_cast<double>(RowsOf(program, layer, samples)))),
      columns_(ColumnsOf(program, layer)),
      values_(rows_ * columns_) {
  Shape in = program.shape(layer.inputs[0]), out = program.shape(layer.output);
  in.resize(4, 1);
  out.resize(4, 1);
  places_ = {out[0], out[2], out[3]};
  for (const int i : {0, 1})
    before_[i] =
        window_.same
            ? std::max<int64_t>(
                  (out[2 + i] - 1) * window_.stride[i] + window_.extent(i) - in[2 + i], 0) /
                  2
            : 0;
}

void LayerInputs::Add(int64_t sample, const TensorValues& input) {
  Shape shape = input.shape;
  Dims strides = input.Strides();
  shape.resize(4, 1);
  strides.resize(4);
  const int64_t first = sample * rows_ / samples_, count = (sample + 1) * rows_ / samples_ - first,
                places = NumElements(places_), taps = window_.size[0] * window_.size[1];
  for (int64_t row = first; row < first + count; ++row) {
    // One place from each of `count` stretches. The multiplier scatters them within those.
    const int64_t start = (row - first) * places / count,
                  length = std::max<int64_t>((row - first + 1) * places / count - start, 1);
    const int64_t place =
        start +
        static_cast<int64_t>((static_cast<uint64_t>(row) * 0x9E3779B97F4A7C15 >> 32) % length);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = place / places_[2] % places_[1] * window_.stride[0] +
                        tap / window_.size[1] * window_.dilation[0] - before_[0],
                    x = place % places_[2] * window_.stride[1] +
                        tap % window_.size[1] * window_.dilation[1] - before_[1];
      if (y < 0 || y >= shape[2] || x < 0 || x >= shape[3]) continue;
      const float* pixel = &input.values[place / (places_[1] * places_[2]) * strides[0] +
                                         y * strides[2] + x * strides[3]];
      uint16_t* out = &values_[row * columns_ + tap];
      for (int64_t c = 0; c < shape[1]; ++c)
        out[c * taps] =
            static_cast<uint16_t>((std::bit_cast<uint32_t>(pixel[c * strides[1]]) + 0x8000) >> 16);
    }
  }
}

}  // namespace nforge::core::quantizer
