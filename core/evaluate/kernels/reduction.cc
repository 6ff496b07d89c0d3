#include <bit>
#include <cmath>
#include <numeric>

#include "core/evaluate/kernels/fixed_point.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/evaluate/kernels/loops.h"
#include "core/litert/shapes.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

// Walks the input, with the place in the result that each element goes to.
BroadcastRows<1> RowsToReduce(const Preparation& op) {
  Shape kept = op.shape(0);
  const std::vector<bool> is_reduced = litert::ReducedAxes(op);
  for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = is_reduced[axis] ? 1 : kept[axis];
  Require(NumElements(op.shape(0)) > 0, "it reduces an empty tensor");
  return {op.shape(0), {kept}};
}

template <typename T, typename Total, typename Combine>
void Reduce(const BroadcastRows<1>& rows, const T* in, Total* totals, Combine combine) {
  const int64_t length = rows.length();
  rows.ForEach([&](int64_t start, const std::array<int64_t, 1>& offsets) {
    Total* to = totals + offsets[0];
    if (rows.step(0) != 0) {
      std::transform(to, to + length, in + start, to, combine);
    } else if constexpr (std::is_same_v<T, float> && std::is_same_v<Combine, std::plus<float>>) {
      *to += simd::Kernels().sum(in + start, length);
    } else {
      *to = std::accumulate(in + start, in + start + length, *to, combine);
    }
  });
}

template <typename T, typename Combine>
Kernel Folding(const Preparation& op, T first, Combine combine, T divisor = 1) {
  return [=, rows = RowsToReduce(op), count = op.results()](const Operands& at) {
    std::fill_n(at.out<T>(), count, first);
    Reduce(rows, at.in<T>(0), at.out<T>(), combine);
    for (int64_t i = 0; divisor != 1 && i < count; ++i) at.out<T>()[i] /= divisor;
  };
}

Kernel PrepareInt8Sum(Preparation& op) {
  const ir::Quant in = QuantOf(op.input(0)), out = QuantOf(op.output());
  const int64_t count = op.results(),
                terms = std::max<int64_t>(NumElements(op.shape(0)) / count, 1);
  FixedScale scale = ToFixed(double{in.scale} / out.scale);
  if (op.code() == MEAN) {
    // The division goes into the factor.
    const int bits = std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))) - 1,
                              31 + ExponentOf(scale));
    scale = FixedWithExponent(static_cast<int32_t>((int64_t{scale.fraction} << bits) / terms),
                              ExponentOf(scale) - bits);
  }
  op.NeedScratch(count * sizeof(uint32_t));
  return [=, rows = RowsToReduce(op)](const Operands& at) {
    auto* totals = at.scratch<uint32_t>();
    std::fill_n(totals, count, static_cast<uint32_t>(-terms * in.zero_point));
    Reduce(rows, at.in<int8_t>(0), totals,
           [](uint32_t total, int8_t x) { return total + static_cast<uint32_t>(int32_t{x}); });
    for (int64_t i = 0; i < count; ++i)
      at.out<int8_t>()[i] = Saturate<int8_t>(
          int64_t{Rescale(static_cast<int32_t>(totals[i]), scale)} + out.zero_point);
  };
}

Kernel PrepareOverAxes(Preparation& op) {
  const bool sums = op.code() == MEAN || op.code() == SUM;
  if (sums && op.AllAre(TensorType::INT8)) return PrepareInt8Sum(op);
  if (op.type() != op.output().type || !op.input(0).HasQuantizationOf(op.output())) return nullptr;
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    using Limits = std::numeric_limits<T>;
    if (op.code() == REDUCE_MAX || op.code() == REDUCE_ANY)
      return Folding<T>(op, Limits::has_infinity ? -Limits::infinity() : Limits::lowest(),
                        [](T a, T b) { return std::max(a, b); });
    if (op.code() == REDUCE_MIN || op.code() == REDUCE_ALL)
      return Folding<T>(op, Limits::has_infinity ? Limits::infinity() : Limits::max(),
                        [](T a, T b) { return std::min(a, b); });
    const auto terms =
        static_cast<T>(op.code() == MEAN ? NumElements(op.shape(0)) / op.results() : 1);
    if constexpr (std::is_floating_point_v<T>) {
      return sums ? Folding<T>(op, 0, std::plus<float>(), terms)
                  : Folding<T>(op, 1, std::multiplies());
    } else if constexpr (sizeof(T) >= 4) {
      return Folding<T>(
          op, sums ? 0 : 1,
          [sums](T a, T b) {
            Require(!(sums ? __builtin_add_overflow(a, b, &a) : __builtin_mul_overflow(a, b, &a)),
                    "a result does not fit in ", 8 * sizeof(T), " bits");
            return a;
          },
          terms);
    }
    return nullptr;
  });
}

// A tensor as [outer, length, inner].
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis)
      : outer(Product(shape, 0, axis)),
        length(shape[axis]),
        inner(Product(shape, axis + 1, Rank(shape))) {
    Require(length > 0, "it works along an empty axis");
  }

  // `visit` gets the number of each line along the axis, and where it starts.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int64_t line = 0; line < outer * inner; ++line)
      visit(line, line / inner * length * inner + line % inner);
  }

  int64_t outer, length, inner;
};

AroundAxis LastAxis(const Preparation& op) {
  return {op.shape(0), RequireAxis(-1, Rank(op.shape(0)))};
}

Kernel PrepareIndexOfExtreme(const Preparation& op) {
  const bool is_wide = op.output().type == TensorType::INT64;
  Require(is_wide || op.output().type == TensorType::INT32, "its result is no index");
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    return [=, wants_largest = op.code() == ARG_MAX,
            axis = AroundAxis(op.shape(0), RequireAxis(op.Int(1), Rank(op.shape(0))))](
               const Operands& at) {
      axis.ForEach([&](int64_t line, int64_t start) {
        const T* x = at.in<T>(0) + start;
        int32_t best = 0;
        for (int32_t i = 1; i < axis.length; ++i) {
          if (wants_largest ? x[i * axis.inner] > x[best * axis.inner]
                            : x[i * axis.inner] < x[best * axis.inner])
            best = i;
        }
        if (is_wide) {
          at.out<int64_t>()[line] = best;
        } else {
          at.out<int32_t>()[line] = best;
        }
      });
    };
  });
}

Kernel PrepareTopK(const Preparation& op) {
  Require(op.output(0).type == op.type() && op.output(1).type == TensorType::INT32,
          "its results have the wrong types");
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    return [axis = LastAxis(op), kept = op.output().shape.back()](const Operands& at) {
      std::vector<int32_t> order(axis.length);
      axis.ForEach([&](int64_t line, int64_t start) {
        const T* x = at.in<T>(0) + start;
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(
            order, [x](int32_t a, int32_t b) { return std::is_gt(std::weak_order(x[a], x[b])); });
        for (int64_t i = 0; i < kept; ++i)
          at.out<T>()[line * kept + i] = x[at.out<int32_t>(1)[line * kept + i] = order[i]];
      });
    };
  });
}

Kernel PrepareCumulativeSum(const Preparation& op) {
  const auto& options = op.options<litert::CumsumOptions>(Options::Cumsum);
  return [is_exclusive = options.exclusive(), is_reversed = options.reverse(),
          axis = AroundAxis(op.shape(0), RequireAxis(op.Int(1), Rank(op.shape(0))))](
             const Operands& at) {
    axis.ForEach([&](int64_t /*line*/, int64_t start) {
      float total = 0;
      for (int64_t i = 0; i < axis.length; ++i) {
        const int64_t place = start + (is_reversed ? axis.length - 1 - i : i) * axis.inner;
        const float before = std::exchange(total, total + at.in<float>(0)[place]);
        at.out<float>()[place] = is_exclusive ? before : total;
      }
    });
  };
}

Kernel PrepareFloatRows(const Preparation& op) {
  const float beta =
      op.code() == SOFTMAX ? op.options<litert::SoftmaxOptions>(Options::Softmax).beta() : 1;
  return [beta, code = op.code(), axis = LastAxis(op)](const Operands& at) {
    const simd::VectorKernels& vectors = simd::Kernels();
    axis.ForEach([&](int64_t /*line*/, int64_t start) {
      const std::span<const float> x(at.in<float>(0) + start, axis.length);
      float* y = at.out<float>() + start;
      if (code == SOFTMAX) return vectors.softmax(x.data(), axis.length, beta, y);
      if (code == L2_NORMALIZATION) {
        vectors.unary(simd::Unary::kSquare, x.data(), axis.length, y);
        const float length = std::max(std::sqrt(vectors.sum(y, axis.length)), 1e-6F);
        std::ranges::transform(x, y, [length](float value) { return value / length; });
        return;
      }
      const float largest = std::ranges::max(x);
      std::ranges::transform(x, y, [largest](float value) { return value - largest; });
      vectors.unary(simd::Unary::kExp, y, axis.length, y);
      const auto logarithm = static_cast<float>(std::log(double{vectors.sum(y, axis.length)}));
      std::ranges::transform(x, y, [=](float value) { return value - largest - logarithm; });
    });
  };
}

// Scores are in Q26, their exponentials in Q31, and the sum of those in Q19.
template <typename Out>
Kernel PrepareInt8Softmax(const Preparation& op) {
  const double beta = op.options<litert::SoftmaxOptions>(Options::Softmax).beta();
  Require(beta > 0, "its beta is not positive");
  const FixedScale scale =
      ToFixed(std::min(std::ldexp(beta * QuantOf(op.input(0)).scale, 26), double{INT32_MAX}));
  const double radius = std::floor(std::ldexp(31, 26 - ExponentOf(scale)));
  std::array<int32_t, 256> exponentials = {}, terms = {};
  for (int below = 0; below < 256 && below <= radius; ++below) {
    exponentials[below] = ExpOfNegative(Rescale(-below, scale), 26);
    terms[below] = RoundingShift(exponentials[below], 12);
  }
  return [=, axis = LastAxis(op)](const Operands& at) {
    axis.ForEach([&](int64_t /*line*/, int64_t start) {
      const std::span<const int8_t> x(at.in<int8_t>(0) + start, axis.length);
      const int8_t largest = std::ranges::max(x);
      int64_t total = 0;
      for (const int8_t score : x) total += terms[largest - score];
      const Reciprocal reciprocal(Saturate<int32_t>(total));
      const int right = reciprocal.bits - 19 + 31 - 8 * static_cast<int>(sizeof(Out));
      std::ranges::transform(x, at.out<Out>() + start, [&](int8_t score) {
        return Saturate<Out>(
            RoundingShift(MultiplyQ31(reciprocal.fraction, exponentials[largest - score]), right) +
            std::numeric_limits<Out>::min());
      });
    });
  };
}

// The result has the scale 1 / 128.
Kernel PrepareInt8Normalization(const Preparation& op) {
  return [zero_point = QuantOf(op.input(0)).zero_point, axis = LastAxis(op)](const Operands& at) {
    axis.ForEach([&](int64_t /*line*/, int64_t start) {
      const std::span<const int8_t> x(at.in<int8_t>(0) + start, axis.length);
      int64_t squares = 0;
      for (const int8_t value : x) squares += int64_t{value - zero_point} * (value - zero_point);
      const FixedScale root = InverseRoot(Saturate<int32_t>(squares)),
                       scale = FixedWithExponent(root.fraction, ExponentOf(root) + 7);
      std::ranges::transform(x, at.out<int8_t>() + start, [&](int8_t value) {
        return Saturate<int8_t>(Rescale(value - zero_point, scale));
      });
    });
  };
}

}  // namespace

Kernel PrepareReduction(Preparation& op) {
  switch (op.code()) {
    case MEAN:
    case SUM:
    case REDUCE_MAX:
    case REDUCE_MIN:
    case REDUCE_PROD:
    case REDUCE_ANY:
    case REDUCE_ALL:
      return PrepareOverAxes(op);
    case ARG_MAX:
    case ARG_MIN:
      return PrepareIndexOfExtreme(op);
    case TOPK_V2:
      return PrepareTopK(op);
    case CUMSUM:
      return op.AllAre(TensorType::FLOAT32) ? PrepareCumulativeSum(op) : nullptr;
    case SOFTMAX:
    case LOG_SOFTMAX:
    case L2_NORMALIZATION:
      if (op.AllAre(TensorType::FLOAT32)) return PrepareFloatRows(op);
      if (op.type() != TensorType::INT8 || op.code() == LOG_SOFTMAX) return nullptr;
      if (op.code() == L2_NORMALIZATION)
        return op.AllAre(TensorType::INT8) ? PrepareInt8Normalization(op) : nullptr;
      if (op.output().type == TensorType::INT16) return PrepareInt8Softmax<int16_t>(op);
      return op.AllAre(TensorType::INT8) ? PrepareInt8Softmax<int8_t>(op) : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace nforge::core::evaluate
