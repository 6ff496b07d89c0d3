#include <cmath>

#include "core/evaluate/kernels/fixed_point.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

// The padding is no part of a window. `finish` gets a channel's total, and the number of its terms.
template <typename T, typename Total, typename Combine, typename Finish>
Kernel Pooling(Preparation& op, Total first, Combine combine, Finish finish) {
  const litert::WindowPlan window = litert::WindowPlan::Of(op);
  std::pair<Total, Total> bounds;
  if constexpr (std::is_floating_point_v<T>) {
    bounds = {op.Bounds(window.activation).lo, op.Bounds(window.activation).hi};
  } else {
    bounds = window.activation == litert::Activation::NONE
                 ? std::pair(-128, 127)
                 : StoredBounds(op.Bounds(window.activation), QuantOf(op.output()));
  }
  op.NeedScratch(op.shape(0)[3] * sizeof(Total));
  return [=, in = op.shape(0), out = op.output().shape](const Operands& at) {
    const int64_t channels = in[3];
    auto* totals = at.scratch<Total>();
    for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; ++pixel) {
      const int64_t top = pixel / out[2] % out[1] * window.stride[0] - window.before[0],
                    left = pixel % out[2] * window.stride[1] - window.before[1];
      std::fill_n(totals, channels, first);
      int32_t terms = 0;
      for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + window.size[0], in[1]); ++y) {
        for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + window.size[1], in[2]);
             ++x, ++terms)
          std::transform(
              totals, totals + channels,
              at.in<T>(0) + ((pixel / (out[1] * out[2]) * in[1] + y) * in[2] + x) * channels,
              totals, combine);
      }
      std::transform(totals, totals + channels, at.out<T>() + pixel * channels, [&](Total total) {
        return static_cast<T>(
            std::min(std::max<Total>(finish(total, terms), bounds.first), bounds.second));
      });
    }
  };
}

Kernel PreparePool(Preparation& op) {
  const auto as_it_is = [](auto total, int32_t /*terms*/) { return total; };
  if (op.AllAre(TensorType::INT8)) {
    if (op.code() == MAX_POOL_2D)
      return Pooling<int8_t, int8_t>(
          op, -128, [](int8_t a, int8_t b) { return std::max(a, b); }, as_it_is);
    if (op.code() == L2_POOL_2D) return nullptr;
    Require(op.shape(0)[1] * op.shape(0)[2] < 1 << 23, "its input is too large");
    return Pooling<int8_t, int32_t>(op, 0, std::plus<int32_t>(), [](int32_t total, int32_t terms) {
      return (total > 0 ? total + terms / 2 : total - terms / 2) / terms;
    });
  }
  if (!op.AllAre(TensorType::FLOAT32)) return nullptr;
  if (op.code() == MAX_POOL_2D)
    return Pooling<float, float>(
        op, -INFINITY, [](float a, float b) { return std::max(a, b); }, as_it_is);
  if (op.code() == AVERAGE_POOL_2D)
    return Pooling<float, float>(op, 0, std::plus<float>(), [](float total, int32_t terms) {
      return total / static_cast<float>(terms);
    });
  return Pooling<float, float>(
      op, 0, [](float total, float x) { return total + x * x; },
      [](float total, int32_t terms) { return std::sqrt(total / static_cast<float>(terms)); });
}

// Where one row or column of the result lies in the input. For int8, the weight is in 1024ths.
struct Sample {
  int64_t lower = 0, upper = 0;
  float weight = 0;
};

std::vector<Sample> BilinearSamples(const litert::ResizeBilinearOptions& options, int64_t length,
                                    int64_t count, bool is_int8) {
  const int64_t corner = options.align_corners() && count > 1 ? 1 : 0, from = length - corner,
                to = count - corner;
  std::vector<Sample> samples;
  for (int64_t i = 0; i < count; ++i) {
    if (is_int8) {
      const int64_t step = (1024 * from + to / 2) / to,
                    place = i * step + (options.half_pixel_centers() ? step / 2 - 512 : 0);
      const int64_t lower = std::clamp<int64_t>(place / 1024, 0, length - 1);
      samples.push_back({lower, std::min((place + 1023) / 1024, length - 1),
                         static_cast<float>(place - 1024 * lower)});
      continue;
    }
    const float step = static_cast<float>(from) / static_cast<float>(to),
                index = static_cast<float>(i);
    const float place = options.half_pixel_centers() ? (index + 0.5F) * step - 0.5F : index * step;
    const int64_t lower =
        std::clamp<int64_t>(static_cast<int64_t>(std::floor(place)), 0, length - 1);
    samples.push_back({lower, std::min(static_cast<int64_t>(std::ceil(place)), length - 1),
                       place - static_cast<float>(lower)});
  }
  return samples;
}

template <typename T>
Kernel PrepareBilinear(const Preparation& op) {
  constexpr bool kIsInt8 = std::is_same_v<T, int8_t>;
  using Weight = std::conditional_t<kIsInt8, int64_t, float>;
  const auto& options = op.options<litert::ResizeBilinearOptions>(Options::ResizeBilinear);
  const Shape &in = op.shape(0), &out = op.output().shape;
  return [=, rows = BilinearSamples(options, in[1], out[1], kIsInt8),
          columns = BilinearSamples(options, in[2], out[2], kIsInt8)](const Operands& at) {
    constexpr Weight kWhole = kIsInt8 ? 1024 : 1;
    for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; ++pixel) {
      const Sample &y = rows[pixel / out[2] % out[1]], &x = columns[pixel % out[2]];
      const auto corner = [&](int64_t row, int64_t column) {
        return at.in<T>(0) + ((pixel / (out[1] * out[2]) * in[1] + row) * in[2] + column) * in[3];
      };
      const T *a = corner(y.lower, x.lower), *b = corner(y.upper, x.lower),
              *c = corner(y.lower, x.upper), *d = corner(y.upper, x.upper);
      const auto down = static_cast<Weight>(y.weight), right = static_cast<Weight>(x.weight);
      T* result = at.out<T>() + pixel * in[3];
      for (int64_t i = 0; i < in[3]; ++i) {
        const Weight sum = a[i] * (kWhole - down) * (kWhole - right) +
                           b[i] * down * (kWhole - right) + c[i] * (kWhole - down) * right +
                           d[i] * down * right;
        if constexpr (kIsInt8) {
          result[i] = static_cast<T>(RoundingShift(sum, 20));
        } else {
          result[i] = sum;
        }
      }
    }
  };
}

Kernel PrepareNearest(const Preparation& op) {
  const auto& options = op.options<litert::ResizeNearestOptions>(Options::ResizeNearest);
  const Shape &in = op.shape(0), &out = op.output().shape;
  return
      [=, bytes = in[3] * BytesOf(op.type()), rows = litert::NearestSamples(options, in[1], out[1]),
       columns = litert::NearestSamples(options, in[2], out[2])](const Operands& at) {
        for (int64_t y = 0; y < out[0] * out[1]; ++y) {
          const char* row = at.in(0) + (y / out[1] * in[1] + rows[y % out[1]]) * in[2] * bytes;
          for (int64_t x = 0; x < out[2]; ++x)
            std::copy_n(row + columns[x] * bytes, bytes, at.out() + (y * out[2] + x) * bytes);
        }
      };
}

}  // namespace

Kernel PrepareImage(Preparation& op) {
  if (op.code() == MAX_POOL_2D || op.code() == AVERAGE_POOL_2D || op.code() == L2_POOL_2D)
    return PreparePool(op);
  if (op.code() != RESIZE_BILINEAR && op.code() != RESIZE_NEAREST_NEIGHBOR) return nullptr;
  Require(NumElements(op.shape(0)) > 0 && op.type() == op.output().type,
          "its input is empty, or has another type than its result");
  if (op.code() == RESIZE_NEAREST_NEIGHBOR) return PrepareNearest(op);
  if (op.type() == TensorType::INT8) return PrepareBilinear<int8_t>(op);
  return op.type() == TensorType::FLOAT32 ? PrepareBilinear<float>(op) : nullptr;
}

}  // namespace nforge::core::evaluate
