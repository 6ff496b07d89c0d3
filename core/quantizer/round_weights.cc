#include "core/quantizer/round_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <utility>

#include "core/base/status_macros.h"
#include "core/evaluate/simd/vector_kernels.h"
#include "core/quantizer/statistics/factors.h"

namespace nforge::core::quantizer {
namespace {

using simd::kPanel;

// Of the inputs' mean variance, added to each, so that a silent input has an inverse too.
constexpr double kDamping = 0.01;

std::vector<int32_t> Multiples(int64_t count, int64_t step) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(i * step);
  return values;
}

// `right` is [panel][depth][kPanel], and `left` and the result are row-major.
void Multiply(const float* left, std::span<const int32_t> left_rows, const float* right,
              int64_t depth, int64_t columns, std::span<const int32_t> result_rows, float* result) {
  static constexpr std::array<float, 1024> kZeros = {};
  static constexpr int32_t kOneRun[] = {0};
  simd::Kernels().multiply_floats({left,
                                   left_rows,
                                   result_rows,
                                   kOneRun,
                                   depth,
                                   right,
                                   columns,
                                   nullptr,
                                   {kZeros.data(), -INFINITY, INFINITY},
                                   result});
}

// What rounding some neighbouring columns of weights needs to know of their inputs.
struct Block {
  Block(const LayerInputs& inputs, int64_t first, int64_t size)
      : size(size), means(size), feedback(size * size + kPanel), spreads(size) {
    const int64_t rows = inputs.rows();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t c = 0; c < size; ++c) means[c] += inputs.at(row, first + c);
    }
    for (double& mean : means) mean /= static_cast<double>(rows);
    std::vector<float> columns(size * rows + kPanel), panels(CeilDiv(size, kPanel) * kPanel * rows);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t c = 0; c < size; ++c)
        panels[(c / kPanel * rows + row) * kPanel + c % kPanel] =
            inputs.at(row, first + c) - static_cast<float>(means[c]);
    }
    for (int64_t c = 0; c < size; ++c) {
      for (int64_t row = 0; row < rows; ++row)
        columns[c * rows + row] = panels[(c / kPanel * rows + row) * kPanel + c % kPanel];
    }
    Multiply(columns.data(), Multiples(size, rows), panels.data(), rows, size,
             Multiples(size, size), feedback.data());
    Factor(rows);
  }

  // Turns the inputs' covariance H into U, where H = U D U' and U is upper triangular. Row j of
  // `feedback` then has column j of U, without its diagonal.
  void Factor(int64_t rows) {
    double trace = 0;
    for (int64_t j = 0; j < size; ++j) trace += feedback[j * size + j];
    // Few rows show correlations that are not there.
    const double doubt = 0.5 * static_cast<double>(size) / static_cast<double>(rows);
    for (int64_t j = 0; j < size; ++j)
      feedback[j * size + j] =
          static_cast<float>(feedback[j * size + j] * (1 + doubt) +
                             kDamping * trace / static_cast<double>(size) + 1e-30);
    for (int64_t j = size - 1; j >= 0; --j) {
      float* own = &feedback[j * size];
      const float spread = own[j];
      for (int64_t i = 0; i < j; ++i) {
        const float part = own[i] / spread;
        for (int64_t k = 0; k <= i; ++k) feedback[i * size + k] -= part * own[k];
      }
      for (int64_t i = 0; i < size; ++i)
        own[i] = i < j && std::isfinite(own[i] / spread) ? own[i] / spread : 0;
      spreads[j] = spread / static_cast<double>(rows);
    }
  }

  int64_t size;
  std::vector<double> means;
  std::vector<float> feedback;
  // The variance of each input that those after it do not explain.
  std::vector<double> spreads;
};

class LayerRounder {
 public:
  LayerRounder(const Op& layer, std::span<const double> least_scales)
      : layer_(layer),
        weights_(FloatsOf(layer.filter->weights)),
        features_(layer.filter->weights.shape()[0]),
        depth_(std::ssize(weights_) / features_),
        stored_(weights_.size(), '\0'),
        biases_(layer.filter->bias) {
    for (int64_t feature = 0; feature < features_; ++feature) {
      float largest = 0;
      for (const float weight : std::span(weights_).subspan(feature * depth_, depth_))
        largest = std::max(largest, std::abs(weight));
      const float scale = std::max(largest / 127, static_cast<float>(least_scales[feature]));
      scales_.push_back(std::isnormal(scale) ? scale : 1e-12F);
    }
  }

  RoundedLayer Run(const LayerInputs& inputs, int64_t input_channels) && {
    if (inputs.rows() < 2) {
      for (size_t i = 0; i < weights_.size(); ++i)
        stored_[i] = Rounded(weights_[i] / scales_[i / depth_]);
    } else {
      const int64_t groups = layer_.kind == kDepthwiseConv ? input_channels : 1,
                    size = LayerInputs::BlockOf(layer_);
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t first = 0; first < depth_; first += size) {
          const Block block(inputs, group * depth_ + first, std::min(size, depth_ - first));
          for (int64_t feature = group * features_ / groups, end = feature + features_ / groups;
               feature < end; feature += kFeatures)
            Round(block, first, feature, std::min(kFeatures, end - feature));
        }
      }
    }
    const ir::Constant stored(DataType::kInt8, layer_.filter->weights.shape(),
                              SharedBytes(std::move(stored_)));
    return {std::make_shared<const ir::Filter>(
                ir::Filter{stored.WithQuantization({scales_, std::vector<int32_t>(features_)}, 0),
                           std::move(biases_)}),
            noise_ / static_cast<double>(features_)};
  }

 private:
  // So many output channels' errors stay in the cache.
  static constexpr int64_t kFeatures = 64;

  static char Rounded(float steps) {
    steps = std::min(std::max(-127.0F, steps), 127.0F);
    return static_cast<char>(static_cast<int>(steps + std::copysign(0.5F, steps)));
  }

  void Round(const Block& block, int64_t first, int64_t first_feature, int64_t features) {
    constexpr int32_t kOneRow[] = {0};
    std::vector<float> errors(CeilDiv(features, kPanel) * kPanel * block.size);
    std::array<float, kFeatures> owed = {};
    for (int64_t j = 0; j < block.size; ++j) {
      Multiply(&block.feedback[j * block.size], kOneRow, errors.data(), block.size, features,
               kOneRow, owed.data());
      for (int64_t f = 0; f < features; ++f) {
        const int64_t feature = first_feature + f, at = feature * depth_ + first + j;
        stored_[at] = Rounded((weights_[at] - owed[f]) / scales_[feature]);
        const float error =
            static_cast<float>(static_cast<int8_t>(stored_[at])) * scales_[feature] - weights_[at];
        errors[(f / kPanel * block.size + j) * kPanel + f % kPanel] = error;
        biases_[feature] -= error * block.means[j];
        noise_ += (error + owed[f]) * (error + owed[f]) * block.spreads[j];
      }
    }
  }

  const Op& layer_;
  const std::vector<float> weights_;
  const int64_t features_, depth_;
  std::string stored_;
  std::vector<double> biases_;
  std::vector<float> scales_;
  double noise_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<RoundedLayer>> RoundWeights(const Calibrated& calibrated,
                                                       const Quants& quants, bool per_tensor,
                                                       const evaluate::Crew& crew) {
  const ir::Program& program = calibrated.model.program;
  const std::vector<int> first = FirstUsersOfWeights(program);
  std::vector<int> layers;
  std::vector<std::vector<double>> least_scales(first.size());
  for (int position = 0; position < std::ssize(first); ++position) {
    const Op& op = program.ops[position];
    if (!IsLayer(op)) continue;
    if (first[position] == position) layers.push_back(position);
    // A bias must fit 32 bits.
    const double in = quants[op.inputs[0]].value_or(ir::Quant()).scale;
    std::vector<double>& least = least_scales[first[position]];
    least.resize(op.filter->bias.size());
    for (size_t c = 0; c < least.size(); ++c)
      least[c] = std::max({least[c], std::abs(op.filter->bias[c]) / in / 0x1p27, 1e-25 / in});
    if (per_tensor)
      std::ranges::fill(
          least,
          std::max<double>(std::ranges::max(least),
                           static_cast<float>(op.filter->weights.RealRange().magnitude()) / 127));
  }
  std::ranges::stable_sort(layers, std::greater(), [&program](int position) {
    return program.ops[position].filter->weights.bytes();
  });
  std::vector<RoundedLayer> rounded(first.size());
  NFORGE_RETURN_IF_ERROR(crew.Run(std::ssize(layers), [&](int, int64_t index) {
    const Op& op = program.ops[layers[index]];
    rounded[layers[index]] = LayerRounder(op, least_scales[layers[index]])
                                 .Run(calibrated.statistics.layer_inputs[op.output],
                                      program.shape(op.inputs[0])[kChannelAxis]);
  }));
  for (size_t position = 0; position < first.size(); ++position) {
    if (first[position] != position)
      rounded[position].filter = std::make_shared<const ir::Filter>(
          ir::Filter{rounded[first[position]].filter->weights, program.ops[position].filter->bias});
  }
  return rounded;
}

}  // namespace nforge::core::quantizer
