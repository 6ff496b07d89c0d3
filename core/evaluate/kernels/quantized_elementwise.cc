#include <bit>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "core/evaluate/kernels/fixed_point.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/evaluate/kernels/loops.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

using Table = std::array<int8_t, kTableSize>;

Kernel LookUp(const Preparation& op, const Table& table) {
  return [table, count = op.results()](const Operands& at) {
    std::transform(at.in<uint8_t>(0), at.in<uint8_t>(0) + count, at.out<int8_t>(),
                   [&table](uint8_t x) { return table[x]; });
  };
}

// `function` gets a stored value less its zero point.
Kernel ByTable(const Preparation& op, absl::FunctionRef<int64_t(int32_t)> function) {
  Table table = {};
  const int32_t zero_point = QuantOf(op.input(0)).zero_point;
  for (int stored = INT8_MIN; stored <= INT8_MAX; ++stored)
    table[static_cast<uint8_t>(stored)] = Saturate<int8_t>(function(stored - zero_point));
  return LookUp(op, table);
}

Kernel PrepareGivenTable(const Preparation& op) {
  Require(op.AllAre(TensorType::INT8, 2) && op.input(1).data.size() == kTableSize,
          "its table is no constant of 256 bytes");
  Table table = {};
  std::ranges::copy(op.input(1).data.view(), table.begin());
  return LookUp(op, table);
}

// `curve` takes Q27 and gives Q31, of which `bits` are kept. Beyond 15 it is saturated.
Kernel PrepareSigmoidal(const Preparation& op, int32_t (*curve)(int32_t), int bits,
                        int32_t zero_point) {
  const FixedScale scale = ToFixed(std::ldexp(QuantOf(op.input(0)).scale, 27));
  const double radius = std::floor(std::ldexp(15, 27 - ExponentOf(scale)));
  return ByTable(op, [&](int32_t x) -> int64_t {
    if (std::abs(x) >= radius) return x <= 0 ? INT8_MIN : INT8_MAX;
    return RoundingShift(curve(Rescale(x, scale)), 31 - bits) + zero_point;
  });
}

// All of it is in 16 bits, with the input shifted up by 7.
Kernel PrepareHardSwish(const Preparation& op, ir::Quant in, ir::Quant out) {
  const float fine = in.scale / 128;
  const FixedScale to_result = ToFixed(fine / out.scale), to_gate = ToFixed(fine / (3.0F / 32768));
  const auto times = [](int64_t x, FixedScale scale) {
    return Saturate<int16_t>(
        (x * std::min<int64_t>((int64_t{scale.fraction} + (1 << 15)) >> 16, INT16_MAX) +
         (1 << 14)) >>
        15);
  };
  return ByTable(op, [&](int32_t x) {
    const int64_t shifted = int64_t{x} * 128;
    const int64_t gate =
        to_gate.left > 0
            ? Saturate<int16_t>(
                  int64_t{2} *
                  times(Saturate<int16_t>(shifted * (int64_t{1} << (to_gate.left - 1))), to_gate))
            : RoundingShift(times(shifted, to_gate), to_gate.right);
    return RoundingShift(((gate + (1 << 15)) >> 1) * times(shifted, to_result) / (1 << 15),
                         to_result.right) +
           out.zero_point;
  });
}

Kernel PrepareInt8Function(const Preparation& op) {
  constexpr Builtin kKnown[] = {RELU,  RELU6,    RELU_0_TO_1, RELU_N1_TO_1, LEAKY_RELU, ABS,
                                RSQRT, LOGISTIC, TANH,        HARD_SWISH,   ELU};
  if (std::ranges::count(kKnown, op.code()) == 0) return nullptr;
  const ir::Quant in = QuantOf(op.input(0)), out = QuantOf(op.output());
  const int64_t zero = out.zero_point;
  const FixedScale same = ToFixed(in.scale / out.scale);
  const auto clamp = [&](ir::Interval bounds) {
    const std::pair<int64_t, int64_t> stored = StoredBounds(bounds, out);
    return ByTable(op, [&](int32_t x) {
      return std::clamp(Rescale(x, same) + zero, stored.first, stored.second);
    });
  };
  switch (op.code()) {
    case RELU:
      return clamp({0, ir::kInfinity});
    case RELU6:
      return clamp({0, 6});
    case RELU_0_TO_1:
      return clamp({0, 1});
    case RELU_N1_TO_1:
      return clamp({-1, 1});
    case LOGISTIC:
      return PrepareSigmoidal(op, LogisticQ31, 8, -128);
    case TANH:
      return PrepareSigmoidal(op, TanhQ31, 7, 0);
    case HARD_SWISH:
      return PrepareHardSwish(op, in, out);
    case ABS:
      return ByTable(op, [&](int32_t x) { return Rescale(std::abs(x), same) + zero; });
    case LEAKY_RELU: {
      const FixedScale sloped = ToFixed(
          in.scale * op.options<litert::LeakyReluOptions>(Options::LeakyRelu).alpha() / out.scale);
      return ByTable(op, [&](int32_t x) { return Rescale(x, x >= 0 ? same : sloped) + zero; });
    }
    case RSQRT: {
      constexpr int kSpareBits = 20;
      const FixedScale scale = ToFixed(1.0 / (std::sqrt(in.scale) * out.scale));
      return ByTable(op, [&](int32_t x) -> int64_t {
        if (x == 0) return INT8_MAX;
        const FixedScale root = InverseRoot(x);
        return Rescale(Rescale(1, FixedWithExponent(root.fraction, ExponentOf(root) + kSpareBits)),
                       FixedWithExponent(scale.fraction, ExponentOf(scale) - kSpareBits)) +
               zero;
      });
    }
    default:
      return ByTable(op, [&](int32_t x) {
        const float real = in.scale * static_cast<float>(x),
                    elu = real < 0 ? static_cast<float>(std::exp(double{real})) - 1 : real;
        return static_cast<int64_t>(
                   std::clamp(std::round(elu * (1 / out.scale)), -512.0F, 512.0F)) +
               zero;
      });
  }
}

// `function` gets both stored values less their zero points, and gives steps of the result.
template <typename Function>
Kernel EachInt8Pair(const Preparation& op, Function function) {
  const ir::Quant a = QuantOf(op.input(0)), b = QuantOf(op.input(1)), out = QuantOf(op.output());
  const std::pair<int64_t, int64_t> bounds =
      StoredBounds(op.Bounds(ActivationOfArithmetic(op)), out);
  return [=, rows = BroadcastRows<2>(op.output().shape, {op.shape(0), op.shape(1)})](
             const Operands& at) {
    rows.ForEach([&](int64_t start, const std::array<int64_t, 2>& offsets) {
      for (int64_t i = 0; i < rows.length(); ++i) {
        const int64_t steps =
            function(at.in<int8_t>(0)[offsets[0] + i * rows.step(0)] - a.zero_point,
                     at.in<int8_t>(1)[offsets[1] + i * rows.step(1)] - b.zero_point);
        at.out<int8_t>()[start + i] =
            static_cast<int8_t>(std::clamp(steps + out.zero_point, bounds.first, bounds.second));
      }
    });
  };
}

// Two operands on a common scale: twice the coarser one's, with `bits` to spare.
struct CommonScale {
  CommonScale(ir::Quant a, ir::Quant b, int bits)
      : step(2.0 * std::max(a.scale, b.scale)),
        scales{ToFixed(a.scale / step), ToFixed(b.scale / step)} {
    for (FixedScale& scale : scales) scale.left += bits;
    step = std::ldexp(step, -bits);
  }

  double step;
  FixedScale scales[2];
};

Kernel PrepareInt8Pair(const Preparation& op) {
  constexpr Builtin kKnown[] = {ADD, SUB, MUL, DIV, PRELU, SQUARED_DIFFERENCE};
  if (std::ranges::count(kKnown, op.code()) == 0) return nullptr;
  const ir::Quant a = QuantOf(op.input(0)), b = QuantOf(op.input(1)), out = QuantOf(op.output());
  const FixedScale of_product = ToFixed(double{a.scale} * b.scale / out.scale);
  if (op.code() == PRELU) {
    return EachInt8Pair(op,
                        [=, same = ToFixed(double{a.scale} / out.scale)](int32_t x, int32_t slope) {
                          return x >= 0 ? Rescale(x, same) : Rescale(x * slope, of_product);
                        });
  }
  if (op.code() == SQUARED_DIFFERENCE) {
    const CommonScale common(a, b, 7);
    return EachInt8Pair(
        op, [common, scale = ToFixed(common.step * common.step / out.scale)](int32_t x, int32_t y) {
          const int32_t difference = Rescale(x, common.scales[0]) - Rescale(y, common.scales[1]);
          return Rescale(difference * difference, scale);
        });
  }
  if (op.code() == DIV) {
    return EachInt8Pair(
        op, [scale = ToFixed(a.scale / (b.scale * out.scale))](int32_t x, int32_t y) {
          if (y == 0) return x * 512;
          if (y < 0) x = -x;
          const Reciprocal reciprocal(std::abs(y));
          const int spare = std::countl_zero(static_cast<uint32_t>(x < 0 ? ~x : x)) - 1;
          return Rescale(
              Rescale(x, {reciprocal.fraction, spare}),
              FixedWithExponent(scale.fraction, ExponentOf(scale) - reciprocal.bits - spare));
        });
  }
  const CommonScale common(a, b, 20);
  const auto [least, most] = StoredBounds(op.Bounds(ActivationOfArithmetic(op)), out);
  const simd::Int8Arithmetic arithmetic = {
      op.code() == MUL,
      {a.zero_point, b.zero_point},
      {common.scales[0], common.scales[1]},
      op.code() == SUB ? -1 : 1,
      op.code() == MUL ? of_product : ToFixed(common.step / out.scale),
      out.zero_point,
      least,
      most};
  return [arithmetic, rows = BroadcastRows<2>(op.output().shape, {op.shape(0), op.shape(1)})](
             const Operands& at) {
    const auto apply = simd::Kernels().int8_arithmetic;
    rows.ForEach([&](int64_t start, const std::array<int64_t, 2>& offsets) {
      apply(arithmetic, {at.in<int8_t>(0) + offsets[0], rows.step(0)},
            {at.in<int8_t>(1) + offsets[1], rows.step(1)}, rows.length(), at.out<int8_t>() + start);
    });
  };
}

Kernel PrepareDequantize(const Preparation& op) {
  Require(op.output().type == TensorType::FLOAT32, "its result is not float");
  if (op.IsConstant(0) &&
      (op.type() == TensorType::FLOAT16 || Is8Bit(litert::DataTypeOf(op.type())))) {
    return [reals = litert::ConstantOf(op.input(0)).Reals()](const Operands& at) {
      std::ranges::copy(reals, at.out<float>());
    };
  }
  return ForType(op.type(), [&]<typename T>(T) -> Kernel {
    return [in = QuantOf(op.input(0)), count = op.results()](const Operands& at) {
      const T* stored = at.in<T>(0);
      float* real = at.out<float>();
      for (int64_t i = 0; i < count; ++i)
        real[i] = in.scale * (static_cast<float>(stored[i]) - static_cast<float>(in.zero_point));
    };
  });
}

Kernel PrepareQuantize(const Preparation& op) {
  const ir::Quant out = QuantOf(op.output());
  const int64_t count = op.results();
  if (op.type() == TensorType::FLOAT32 && op.output().type == TensorType::INT8)
    return [=](const Operands& at) {
      simd::Kernels().quantize(at.in<float>(0), count, out.scale, out.zero_point, at.out<int8_t>());
    };
  const ir::Quant in = op.type() == TensorType::FLOAT32 ? ir::Quant() : QuantOf(op.input(0));
  const FixedScale scale = ToFixed(double{in.scale} / out.scale);
  return ForType(op.type(), [&]<typename In>(In) {
    return ForType(op.output().type, [&]<typename Out>(Out) -> Kernel {
      if constexpr (std::is_integral_v<Out> && sizeof(In) <= 4) {
        return [=](const Operands& at) {
          std::transform(at.in<In>(0), at.in<In>(0) + count, at.out<Out>(), [&](In x) {
            if constexpr (std::is_floating_point_v<In>) {
              return Saturate<Out>(static_cast<int64_t>(std::min(
                                       0x1p40F, std::max(-0x1p40F, std::round(x / out.scale)))) +
                                   out.zero_point);
            } else {
              return Saturate<Out>(
                  int64_t{Rescale(Saturate<int32_t>(int64_t{x} - in.zero_point), scale)} +
                  out.zero_point);
            }
          });
        };
      }
      return nullptr;
    });
  });
}

}  // namespace

Kernel PrepareQuantizedElementwise(Preparation& op) {
  if (op.code() == QUANTIZE) return PrepareQuantize(op);
  if (op.code() == DEQUANTIZE) return PrepareDequantize(op);
  if (op.code() == CUSTOM && op.source().custom_code == kTableOperator)
    return PrepareGivenTable(op);
  if (op.input_count() == 1) return op.AllAre(TensorType::INT8) ? PrepareInt8Function(op) : nullptr;
  return op.input_count() == 2 && op.Has(1) && op.AllAre(TensorType::INT8, 2) ? PrepareInt8Pair(op)
                                                                              : nullptr;
}

}  // namespace nforge::core::evaluate
