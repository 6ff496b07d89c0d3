#include <cmath>
#include <memory>
#include <numeric>

#include "core/base/strided_copy.h"
#include "core/evaluate/kernels/fixed_point.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/evaluate/kernels/loops.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;
using simd::kPanel;

template <typename T>
constexpr bool kIsInt8 = std::is_same_v<T, int8_t>;
template <typename T>
using SumOf = std::conditional_t<kIsInt8<T>, int32_t, float>;

int64_t RoundUp(int64_t count, int64_t multiple) { return CeilDiv(count, multiple) * multiple; }

// Sums wrap around on a board.
int32_t Wrapped(int64_t sum) { return static_cast<int32_t>(static_cast<uint32_t>(sum)); }

// The vector kernel multiplies unsigned values by signed ones.
constexpr auto kCopyUnsigned = [](const int8_t* in, int64_t count, int8_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int8_t>(in[i] ^ -128);
};

// The columns of a product's right side, in the order that simd::Product wants.
template <typename T>
struct Packing {
  static constexpr int64_t kGroup = kIsInt8<T> ? 4 : 1;

  int64_t size() const { return RoundUp(columns, kPanel) * runs * RoundUp(run_length, kGroup); }

  // `starts` has where each run of column 0 begins in `from`. `sums` may be null.
  void Pack(const T* from, int64_t column_step, int64_t element_step,
            std::span<const int64_t> starts, T* out, int32_t* sums) const {
    const int64_t padded = RoundUp(run_length, kGroup);
    if (columns % kPanel != 0 || padded != run_length) std::fill_n(out, size(), 0);
    for (int64_t first = 0; first < columns; first += kPanel) {
      const int64_t width = std::min<int64_t>(kPanel, columns - first);
      for (const int64_t start : starts) {
        const T* run = from + start + first * column_step;
        // With constant steps, the compiler vectorizes the two common cases.
        const auto copy = [&](auto count, auto next_column) {
          for (int64_t k = 0; k < run_length; ++k) {
            T* __restrict to = out + k / kGroup * kPanel * kGroup + k % kGroup;
            for (int64_t c = 0; c < count; ++c)
              to[c * kGroup] = run[c * next_column + k * element_step];
          }
        };
        constexpr std::integral_constant<int64_t, kPanel> kWhole;
        if (width < kPanel) {
          copy(width, column_step);
        } else if (column_step == 1) {
          copy(kWhole, std::integral_constant<int64_t, 1>());
        } else {
          copy(kWhole, column_step);
        }
        for (int64_t c = 0; sums != nullptr && c < width; ++c) {
          int64_t sum = sums[first + c];
          for (int64_t k = 0; k < run_length; ++k)
            sum += static_cast<int>(run[c * column_step + k * element_step]);
          sums[first + c] = Wrapped(sum);
        }
        out += padded * kPanel;
      }
    }
  }

  int64_t columns = 0, runs = 0, run_length = 0;
};

// What becomes of the sums, for each output channel.
template <typename T>
class Channels {
 public:
  Channels(const Preparation& op, int data, int bias, int64_t count, litert::Activation activation)
      : bias_(count + kPanel), bounds_(op.Bounds(activation)) {
    if (op.Has(bias)) {
      Require(op.IsConstant(bias) &&
                  op.type(bias) == (kIsInt8<T> ? TensorType::INT32 : TensorType::FLOAT32) &&
                  NumElements(op.shape(bias)) == count,
              "its bias is no constant, or does not fit its weights");
      std::memcpy(bias_.data(), op.input(bias).data.data(), count * sizeof(SumOf<T>));
    }
    if constexpr (kIsInt8<T>) {
      input_ = QuantOf(op.input(data));
      result_ = QuantOf(op.output());
      const std::vector<float>& scales = op.input(1).scales;
      Require(scales.size() == 1 || std::ssize(scales) == count,
              "its weights' scales do not fit its channels");
      // Where one scale serves a matrix product, TFLite multiplies the two in single precision.
      const bool is_single =
          scales.size() == 1 && (op.code() == FULLY_CONNECTED || op.code() == BATCH_MATMUL);
      for (int64_t c = 0; c < count + kPanel; ++c) {
        const float weight = scales[c % scales.size()];
        const FixedScale scale =
            ToFixed((is_single ? input_.scale * weight : double{input_.scale} * weight) /
                    double{result_.scale});
        fraction_.push_back(scale.fraction);
        left_.push_back(scale.left);
        right_.push_back(scale.right);
      }
    }
  }

  int32_t input_zero_point() const { return input_.zero_point; }

  // The biases from `first` on, less what an offset on each input adds to a column with these
  // weights' sums.
  std::vector<SumOf<T>> Biases(int64_t first, std::span<const int32_t> weight_sums,
                               int32_t offset) const {
    std::vector<SumOf<T>> biases(RoundUp(std::ssize(weight_sums), kPanel));
    for (size_t c = 0; c < weight_sums.size(); ++c) {
      biases[c] = bias_[first + c];
      if constexpr (kIsInt8<T>) biases[c] = Wrapped(biases[c] - int64_t{offset} * weight_sums[c]);
    }
    return biases;
  }

  simd::Epilogue<T> Epilogue(int64_t first, const SumOf<T>* biases) const {
    if constexpr (kIsInt8<T>) {
      const auto [least, most] = StoredBounds(bounds_, result_);
      return {biases, &fraction_[first], &left_[first], &right_[first], result_.zero_point, least,
              most};
    } else {
      return {biases, static_cast<float>(bounds_.lo), static_cast<float>(bounds_.hi)};
    }
  }

 private:
  std::vector<SumOf<T>> bias_;
  ir::Interval bounds_;
  ir::Quant input_, result_;
  std::vector<int32_t> fraction_, left_, right_;
};

template <typename T>
void RunProduct(const simd::Product<T>& product) {
  if constexpr (kIsInt8<T>) {
    simd::Kernels().multiply_int8(product);
  } else {
    simd::Kernels().multiply_floats(product);
  }
}

// An image with as much padding as its windows reach into.
struct PaddedImage {
  // `reach` is the height and the width that the windows cover, from the padding's start.
  PaddedImage(const Shape& image, std::array<int64_t, 2> ahead, std::array<int64_t, 2> reach)
      : shape(image), before({0, ahead[0], ahead[1], 0}), padded(image) {
    for (const int i : {0, 1}) padded[1 + i] = std::max(reach[i], ahead[i] + image[1 + i]);
    Require(NumElements(padded) <= INT32_MAX / 2, "its padded input is too large");
  }

  int32_t At(int64_t batch, int64_t y, int64_t x) const {
    return static_cast<int32_t>(((batch * padded[1] + y) * padded[2] + x) * padded[3]);
  }

  Shape shape, before, padded;
};

PaddedImage ImageUnder(const Shape& image, const litert::WindowPlan& window) {
  std::array<int64_t, 2> reach = {};
  for (const int i : {0, 1})
    reach[i] =
        (window.output[i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i] + 1;
  return {image, window.before, reach};
}

// A filter with constant weights, as one product for each group or each phase of a stride.
template <typename T>
class DenseFilter {
 public:
  struct Packed {
    std::vector<T> weights;
    std::vector<int32_t> sums;
    // So that no others get their address.
    SharedBytes source;
  };

  struct Part {
    std::vector<int32_t> input_rows, output_rows, runs;
    int64_t run_length = 0, first_channel = 0, channels = 0;
    std::shared_ptr<const Packed> packed;
    std::vector<SumOf<T>> biases;
  };

  DenseFilter(Preparation& op, int data, Channels<T> channels, PaddedImage image)
      : data_(data),
        channels_(std::move(channels)),
        image_(std::move(image)),
        source_(op.input(1).data),
        shared_(op.packed()) {
    if (copies()) op.NeedScratch(NumElements(image_.padded) * sizeof(T));
  }

  // `starts` has where each run begins within one channel's weights.
  void Add(Part part, const T* weights, int64_t channel_step, std::span<const int64_t> starts) {
    const Packing<T> packing = {part.channels, std::ssize(starts), part.run_length};
    weights += part.first_channel * channel_step;
    std::vector<int64_t> key = {reinterpret_cast<intptr_t>(weights), sizeof(T), channel_step,
                                part.channels, part.run_length};
    key.insert(key.end(), starts.begin(), starts.end());
    PackedWeights own;
    std::shared_ptr<const void>& known = (shared_ != nullptr ? *shared_ : own)[key];
    if (!known) {
      auto packed = std::make_shared<Packed>(std::vector<T>(packing.size()),
                                             std::vector<int32_t>(part.channels), source_);
      packing.Pack(weights, channel_step, 1, starts, packed->weights.data(),
                   kIsInt8<T> ? packed->sums.data() : nullptr);
      known = std::move(packed);
    }
    part.packed = std::static_pointer_cast<const Packed>(known);
    part.biases =
        channels_.Biases(part.first_channel, part.packed->sums, channels_.input_zero_point() + 128);
    parts_.push_back(std::move(part));
  }

  void operator()(const Operands& at) const {
    const T* input = at.in<T>(data_);
    if constexpr (kIsInt8<T>) {
      PadInto(input, image_.shape, image_.before, image_.padded,
              static_cast<T>(channels_.input_zero_point() ^ -128), at.scratch<T>(), kCopyUnsigned);
    } else if (copies()) {
      PadInto(input, image_.shape, image_.before, image_.padded, T{}, at.scratch<T>(), kPlainCopy);
    }
    for (const Part& part : parts_) {
      RunProduct<T>({copies() ? at.scratch<T>() : input, part.input_rows, part.output_rows,
                     part.runs, part.run_length, part.packed->weights.data(), part.channels,
                     nullptr, channels_.Epilogue(part.first_channel, part.biases.data()),
                     at.out<T>() + part.first_channel});
    }
  }

  const PaddedImage& image() const { return image_; }

 private:
  bool copies() const { return kIsInt8<T> || image_.padded != image_.shape; }

  int data_;
  Channels<T> channels_;
  PaddedImage image_;
  SharedBytes source_;
  // Only while it is prepared.
  PackedWeights* shared_;
  std::vector<Part> parts_;
};

template <typename T>
const T* WeightsOf(const Preparation& op) {
  return reinterpret_cast<const T*>(op.input(1).data.data());
}

template <typename T>
Kernel PrepareConvolution(Preparation& op) {
  const litert::WindowPlan window = litert::WindowPlan::Of(op);
  const Shape &in = op.shape(0), &filter = op.shape(1), &out = op.output().shape;
  DenseFilter<T> dense(op, 0, {op, 0, 2, out[3], window.activation}, ImageUnder(in, window));
  const int64_t groups = in[3] / filter[3];
  // Taps that lie side by side in the input are one run.
  const int64_t joined = groups == 1 && window.dilation[1] == 1 ? filter[2] : 1;
  typename DenseFilter<T>::Part part = {.run_length = joined * filter[3],
                                        .channels = out[3] / groups};
  for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; ++pixel) {
    part.input_rows.push_back(dense.image().At(pixel / (out[1] * out[2]),
                                               pixel / out[2] % out[1] * window.stride[0],
                                               pixel % out[2] * window.stride[1]));
    part.output_rows.push_back(static_cast<int32_t>(pixel * out[3]));
  }
  std::vector<int64_t> starts;
  for (int64_t tap = 0; tap < filter[1] * filter[2]; tap += joined) {
    part.runs.push_back(dense.image().At(0, tap / filter[2] * window.dilation[0],
                                         tap % filter[2] * window.dilation[1]));
    starts.push_back(tap * filter[3]);
  }
  for (int64_t group = 0; group < groups; ++group) {
    dense.Add(part, WeightsOf<T>(op), Product(filter, 1, 4), starts);
    part.first_channel += part.channels;
    for (int32_t& run : part.runs) run += static_cast<int32_t>(filter[3]);
  }
  return dense;
}

// The results that lie one stride apart use the same taps, so each such phase is a plain product.
template <typename T>
Kernel PrepareTransposedConvolution(Preparation& op) {
  const litert::WindowPlan window = litert::WindowPlan::Of(op);
  const Shape &filter = op.shape(1), &out = op.output().shape;
  const auto [sy, sx] = window.stride;
  const std::array<int64_t, 2> back = {(filter[1] - 1) / sy, (filter[2] - 1) / sx};
  DenseFilter<T> dense(op, 2, {op, 2, 3, out[3], window.activation},
                       {op.shape(2),
                        back,
                        {back[0] + (out[1] - 1 + window.before[0]) / sy + 1,
                         back[1] + (out[2] - 1 + window.before[1]) / sx + 1}});
  for (int64_t top = 0; top < std::min(sy, out[1]); ++top) {
    for (int64_t left = 0; left < std::min(sx, out[2]); ++left) {
      typename DenseFilter<T>::Part part = {.run_length = filter[3], .channels = out[3]};
      for (int64_t row = 0; row < out[0] * out[1]; ++row) {
        for (int64_t x = left, y = row % out[1]; y % sy == top && x < out[2]; x += sx) {
          part.input_rows.push_back(dense.image().At(row / out[1], (y + window.before[0]) / sy,
                                                     (x + window.before[1]) / sx));
          part.output_rows.push_back(static_cast<int32_t>((row * out[2] + x) * out[3]));
        }
      }
      std::vector<int64_t> starts;
      for (int64_t ky = (top + window.before[0]) % sy; ky < filter[1]; ky += sy) {
        for (int64_t kx = (left + window.before[1]) % sx; kx < filter[2]; kx += sx) {
          // A later tap reaches back to an earlier input.
          part.runs.push_back(dense.image().At(0, back[0] - ky / sy, back[1] - kx / sx));
          starts.push_back((ky * filter[2] + kx) * filter[3]);
        }
      }
      dense.Add(std::move(part), WeightsOf<T>(op), Product(filter, 1, 4), starts);
    }
  }
  return dense;
}

std::vector<int32_t> Multiples(int64_t count, int64_t step) {
  std::vector<int32_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int32_t>(i * step);
  return values;
}

template <typename T>
Kernel PrepareFullyConnected(Preparation& op, litert::Activation activation) {
  const int64_t features = op.shape(1)[0], depth = op.shape(1)[1], rows = op.results() / features;
  DenseFilter<T> dense(op, 0, {op, 0, 2, features, activation}, {{1, 1, rows, depth}, {}, {}});
  dense.Add({Multiples(rows, depth), Multiples(rows, features), {0}, depth, 0, features},
            WeightsOf<T>(op), depth, std::array{int64_t{0}});
  return dense;
}

// Both sides vary, or the right one has a zero point.
template <typename T>
Kernel PrepareMatrixProduct(Preparation& op, const Shape& left, const Shape& right,
                            bool transposes_left, bool transposes_right,
                            litert::Activation activation) {
  const int64_t rows = left.end()[transposes_left ? -1 : -2],
                depth = left.end()[transposes_left ? -2 : -1],
                columns = right.end()[transposes_right ? -2 : -1];
  const Channels<T> channels(op, 0, 2, columns, activation);
  const int32_t right_zero_point =
      kIsInt8<T> && op.input(1).scales.size() == 1 ? QuantOf(op.input(1)).zero_point : 0;
  const Packing<T> packing = {columns, 1, depth};
  op.NeedScratch((packing.size() + rows * depth) * sizeof(T));
  const Shape batches[] = {{left.begin(), left.end() - 2}, {right.begin(), right.end() - 2}};
  const BroadcastRows<2> matrices(Broadcast(batches[0], batches[1]).value_or(Shape()),
                                  {batches[0], batches[1]});
  return [=, input_rows = Multiples(rows, depth),
          output_rows = Multiples(rows, columns)](const Operands& at) {
    T *packed = at.scratch<T>(), *copy = packed + packing.size();
    std::vector<int32_t> sums(columns), row_terms(right_zero_point != 0 ? rows : 0);
    matrices.ForEach([&](int64_t first, const std::array<int64_t, 2>& offsets) {
      for (int64_t i = 0; i < matrices.length(); ++i) {
        const T* a = at.in<T>(0) + (offsets[0] + i * matrices.step(0)) * rows * depth;
        const T* b = at.in<T>(1) + (offsets[1] + i * matrices.step(1)) * depth * columns;
        if (transposes_left)
          StridedCopy(reinterpret_cast<const char*>(std::exchange(a, copy)), {rows, depth},
                      {1, rows}, sizeof(T), reinterpret_cast<char*>(copy));
        if constexpr (kIsInt8<T>) {
          for (size_t r = 0; r < row_terms.size(); ++r)
            row_terms[r] =
                Wrapped(-right_zero_point * std::accumulate(a + r * depth, a + (r + 1) * depth,
                                                            -depth * channels.input_zero_point()));
          kCopyUnsigned(std::exchange(a, copy), rows * depth, copy);
        }
        std::ranges::fill(sums, 0);
        packing.Pack(b, transposes_right ? depth : 1, transposes_right ? 1 : columns,
                     std::array{int64_t{0}}, packed, kIsInt8<T> ? sums.data() : nullptr);
        const std::vector<SumOf<T>> biases =
            channels.Biases(0, sums, channels.input_zero_point() + 128);
        RunProduct<T>({a, input_rows, output_rows, std::array{0}, depth, packed, columns,
                       row_terms.empty() ? nullptr : row_terms.data(),
                       channels.Epilogue(0, biases.data()),
                       at.out<T>() + (first + i) * rows * columns});
      }
    });
  };
}

template <typename T>
Kernel PrepareDepthwise(Preparation& op) {
  const litert::WindowPlan window = litert::WindowPlan::Of(op);
  const Shape out = op.output().shape;
  const int64_t copies = out[3] / op.shape(0)[3], padded = RoundUp(out[3], kPanel);
  const PaddedImage image = ImageUnder({out[0], op.shape(0)[1], op.shape(0)[2], out[3]}, window);
  const Channels<T> channels(op, 0, 2, out[3], window.activation);
  std::vector<int32_t> taps, sums(out[3]);
  std::vector<SumOf<T>> weights(window.size[0] * window.size[1] * padded);
  for (int64_t tap = 0; tap < window.size[0] * window.size[1]; ++tap) {
    taps.push_back(image.At(0, tap / window.size[1] * window.dilation[0],
                            tap % window.size[1] * window.dilation[1]));
    for (int64_t c = 0; c < out[3]; ++c) {
      const T weight = WeightsOf<T>(op)[tap * out[3] + c];
      if constexpr (kIsInt8<T>) {
        weights[tap * padded + c] = weight & 0xFFFF;
        sums[c] = Wrapped(int64_t{sums[c]} + weight);
      } else {
        weights[tap * padded + c] = weight;
      }
    }
  }
  const bool is_copied = copies > 1 || image.padded != image.shape;
  op.NeedScratch(
      ((is_copied ? NumElements(image.padded) : 0) + (copies > 1 ? NumElements(image.shape) : 0)) *
      sizeof(T));
  return [=, biases = channels.Biases(0, sums, channels.input_zero_point())](const Operands& at) {
    const T* input = at.in<T>(0);
    if (copies > 1) {
      T* widened = at.scratch<T>() + NumElements(image.padded);
      for (int64_t i = 0; i < NumElements(image.shape) / copies; ++i)
        std::fill_n(widened + i * copies, copies, input[i]);
      input = widened;
    }
    if (is_copied)
      PadInto(std::exchange(input, at.scratch<T>()), image.shape, image.before, image.padded,
              static_cast<T>(channels.input_zero_point()), at.scratch<T>(), kPlainCopy);
    simd::DepthwiseRow<T, SumOf<T>> row = {
        nullptr, taps,   window.stride[1] * out[3],          weights.data(),
        out[2],  out[3], channels.Epilogue(0, biases.data())};
    for (int64_t y = 0; y < out[0] * out[1]; ++y) {
      row.input = input + image.At(y / out[1], y % out[1] * window.stride[0], 0);
      row.output = at.out<T>() + y * out[2] * out[3];
      if constexpr (kIsInt8<T>) {
        simd::Kernels().depthwise_int8(row);
      } else {
        simd::Kernels().depthwise_floats(row);
      }
    }
  };
}

template <typename T>
Kernel PrepareFilterOf(Preparation& op) {
  if (op.code() == BATCH_MATMUL) {
    const auto& options = op.options<litert::BatchMatMulOptions>(Options::BatchMatMul);
    return PrepareMatrixProduct<T>(op, op.shape(0), op.shape(1), options.transposes_left(),
                                   options.transposes_right(), litert::Activation::NONE);
  }
  const bool is_symmetric =
      !kIsInt8<T> || std::ranges::all_of(op.input(1).zero_points, [](int64_t z) { return z == 0; });
  if (op.code() == FULLY_CONNECTED) {
    const auto& options = op.options<litert::FullyConnectedOptions>(Options::FullyConnected);
    Require(options.weights_format() == 0, "its weights are shuffled");
    if (op.IsConstant(1) && is_symmetric) return PrepareFullyConnected<T>(op, options.activation());
    return PrepareMatrixProduct<T>(op, {op.results() / op.shape(1)[0], op.shape(1)[1]}, op.shape(1),
                                   false, true, options.activation());
  }
  Require(op.IsConstant(1), "its weights are no constant");
  if (!is_symmetric) return nullptr;
  if (op.code() == DEPTHWISE_CONV_2D) return PrepareDepthwise<T>(op);
  return op.code() == CONV_2D ? PrepareConvolution<T>(op) : PrepareTransposedConvolution<T>(op);
}

}  // namespace

Kernel PrepareFilter(Preparation& op) {
  constexpr Builtin kFilters[] = {CONV_2D, DEPTHWISE_CONV_2D, TRANSPOSE_CONV, FULLY_CONNECTED,
                                  BATCH_MATMUL};
  if (std::ranges::count(kFilters, op.code()) == 0) return nullptr;
  const TensorType type = op.output().type;
  if (op.type(op.code() == TRANSPOSE_CONV ? 2 : 0) != type || op.type(1) != type) return nullptr;
  if (type == TensorType::INT8) return PrepareFilterOf<int8_t>(op);
  return type == TensorType::FLOAT32 ? PrepareFilterOf<float>(op) : nullptr;
}

}  // namespace nforge::core::evaluate
