#include <cmath>
#include <optional>

#include "core/evaluate/kernels/kernel.h"
#include "core/evaluate/kernels/loops.h"
#include "core/evaluate/simd/vector_kernels.h"

namespace nforge::core::evaluate {
namespace {

using enum Builtin;

template <typename In, typename Out, typename Function>
Kernel EachElement(const Preparation& op, Function function) {
  return [function, count = op.results()](const Operands& at) {
    std::transform(at.in<In>(0), at.in<In>(0) + count, at.out<Out>(), function);
  };
}

// The C library's functions are called in double, so that its version does not show in a float.
Kernel InDouble(const Preparation& op, double (*function)(double)) {
  return EachElement<float, float>(op,
                                   [function](float x) { return static_cast<float>(function(x)); });
}

std::optional<simd::Unary> VectorFunction(const Preparation& op) {
  using enum simd::Unary;
  switch (op.code()) {
    case ABS:
      return kAbs;
    case EXP:
      return kExp;
    case GELU:
      return op.options<litert::GeluOptions>(Options::Gelu).approximate() ? kGeluByTanh : kGelu;
    case HARD_SWISH:
      return kHardSwish;
    case LOGISTIC:
      return kSigmoid;
    case NEG:
      return kNeg;
    case RSQRT:
      return kRsqrt;
    case SQRT:
      return kSqrt;
    case SQUARE:
      return kSquare;
    case TANH:
      return kTanh;
    default:
      return op.code() == CUSTOM && op.source().custom_code == kErfOperator ? std::optional(kErf)
                                                                            : std::nullopt;
  }
}

Kernel WithScalar(const Preparation& op, simd::Binary kind, float scalar, float most = INFINITY) {
  return [=, count = op.results()](const Operands& at) {
    simd::Kernels().binary(kind, {at.in<float>(0), 1}, {&scalar, 0}, count, -INFINITY, most,
                           at.out<float>());
  };
}

Kernel PrepareFloatFunction(const Preparation& op) {
  if (const std::optional<simd::Unary> kind = VectorFunction(op))
    return [kind = *kind, count = op.results()](const Operands& at) {
      simd::Kernels().unary(kind, at.in<float>(0), count, at.out<float>());
    };
  switch (op.code()) {
    case RELU:
      return WithScalar(op, simd::Binary::kMaximum, 0);
    case RELU6:
      return WithScalar(op, simd::Binary::kMaximum, 0, 6);
    case RELU_0_TO_1:
      return WithScalar(op, simd::Binary::kMaximum, 0, 1);
    case RELU_N1_TO_1:
      return WithScalar(op, simd::Binary::kMaximum, -1, 1);
    case LEAKY_RELU:
      return WithScalar(op, simd::Binary::kPrelu,
                        op.options<litert::LeakyReluOptions>(Options::LeakyRelu).alpha());
    case LOG:
      return InDouble(op, [](double x) { return std::log(x); });
    case SIN:
      return InDouble(op, [](double x) { return std::sin(x); });
    case COS:
      return InDouble(op, [](double x) { return std::cos(x); });
    case ELU:
      return InDouble(op, [](double x) { return x < 0 ? std::expm1(x) : x; });
    case FLOOR:
      return InDouble(op, [](double x) { return std::floor(x); });
    case CEIL:
      return InDouble(op, [](double x) { return std::ceil(x); });
    case ROUND:
      return InDouble(op, [](double x) { return std::nearbyint(x); });
    case SIGN:
      return InDouble(op, [](double x) { return x > 0 ? 1.0 : (x < 0 ? -1.0 : 0.0); });
    default:
      return nullptr;
  }
}

template <typename In, typename Out, typename Function>
Kernel EachPair(const Preparation& op, Function function) {
  return [function, rows = BroadcastRows<2>(op.output().shape, {op.shape(0), op.shape(1)})](
             const Operands& at) {
    rows.ForEach([&](int64_t start, const std::array<int64_t, 2>& offsets) {
      const In *a = at.in<In>(0) + offsets[0], *b = at.in<In>(1) + offsets[1];
      for (int64_t i = 0; i < rows.length(); ++i)
        at.out<Out>()[start + i] =
            static_cast<Out>(function(a[i * rows.step(0)], b[i * rows.step(1)]));
    });
  };
}

Kernel PrepareFloatPair(const Preparation& op) {
  using Function = double (*)(double, double);
  const auto in_double = [&op](Function function) { return EachPair<float, float>(op, function); };
  const auto vectors = [&op](simd::Binary kind) -> Kernel {
    const ir::Interval bounds = op.Bounds(ActivationOfArithmetic(op));
    return [=, rows = BroadcastRows<2>(op.output().shape, {op.shape(0), op.shape(1)})](
               const Operands& at) {
      const auto binary = simd::Kernels().binary;
      rows.ForEach([&](int64_t start, const std::array<int64_t, 2>& offsets) {
        binary(kind, {at.in<float>(0) + offsets[0], rows.step(0)},
               {at.in<float>(1) + offsets[1], rows.step(1)}, rows.length(),
               static_cast<float>(bounds.lo), static_cast<float>(bounds.hi),
               at.out<float>() + start);
      });
    };
  };
  switch (op.code()) {
    case ADD:
      return vectors(simd::Binary::kAdd);
    case SUB:
      return vectors(simd::Binary::kSub);
    case MUL:
      return vectors(simd::Binary::kMul);
    case DIV:
      return vectors(simd::Binary::kDiv);
    case MAXIMUM:
      return vectors(simd::Binary::kMaximum);
    case MINIMUM:
      return vectors(simd::Binary::kMinimum);
    case PRELU:
      return vectors(simd::Binary::kPrelu);
    case SQUARED_DIFFERENCE:
      return EachPair<float, float>(op, [](float a, float b) { return (a - b) * (a - b); });
    case POW:
      return in_double([](double a, double b) { return std::pow(a, b); });
    case ATAN2:
      return in_double([](double a, double b) { return std::atan2(a, b); });
    case FLOOR_DIV:
      return in_double([](double a, double b) { return std::floor(a / b); });
    case FLOOR_MOD:
      return in_double([](double a, double b) {
        const double rest = std::fmod(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
      });
    default:
      return nullptr;
  }
}

template <typename T>
Kernel PrepareIntegerPair(const Preparation& op) {
  constexpr Builtin kKnown[] = {ADD, SUB, MUL, DIV, FLOOR_DIV, FLOOR_MOD, SQUARED_DIFFERENCE};
  if (std::ranges::count(kKnown, op.code()) == 0 ||
      ActivationOfArithmetic(op) != litert::Activation::NONE)
    return nullptr;
  return EachPair<T, T>(op, [code = op.code()](__int128_t a, __int128_t b) {
    const bool divides = code == DIV || code == FLOOR_DIV || code == FLOOR_MOD;
    Require(!divides || b != 0, "it divides an integer by 0");
    __int128_t result = code == ADD ? a + b : (code == MUL ? a * b : (divides ? a / b : a - b));
    if (divides && code != DIV && a % b != 0 && (a < 0) != (b < 0)) --result;
    if (code == FLOOR_MOD) result = a - result * b;
    if (code == SQUARED_DIFFERENCE && result == static_cast<T>(result)) result *= result;
    Require(result == static_cast<T>(result), "a result does not fit in ", 8 * sizeof(T), " bits");
    return static_cast<T>(result);
  });
}

// On stored values.
template <typename T>
Kernel PrepareComparison(const Preparation& op) {
  const bool gives_mask = op.output().type == TensorType::BOOL,
             gives_own = op.output().type == op.type(0);
  switch (op.code()) {
    case MAXIMUM:
      return gives_own ? EachPair<T, T>(op, [](T a, T b) { return std::max(a, b); }) : nullptr;
    case MINIMUM:
      return gives_own ? EachPair<T, T>(op, [](T a, T b) { return std::min(a, b); }) : nullptr;
    case EQUAL:
    case NOT_EQUAL:
    case LESS:
    case LESS_EQUAL:
    case GREATER:
    case GREATER_EQUAL:
    case LOGICAL_AND:
    case LOGICAL_OR:
      // Quantized operands are compared as real values.
      if (!gives_mask || (!op.input(0).HasQuantizationOf(op.input(1)) && sizeof(T) <= 2))
        return nullptr;
      return EachPair<T, uint8_t>(op, [code = op.code()](T a, T b) {
        if (code == LOGICAL_AND || code == LOGICAL_OR)
          return code == LOGICAL_AND ? a != 0 && b != 0 : a != 0 || b != 0;
        if (a == b) return code == EQUAL || code == LESS_EQUAL || code == GREATER_EQUAL;
        return code == NOT_EQUAL || (a < b && (code == LESS || code == LESS_EQUAL)) ||
               (a > b && (code == GREATER || code == GREATER_EQUAL));
      });
    default:
      return nullptr;
  }
}

// An integer wraps around. A float is cut towards zero first, and saturates at 64 bits.
Kernel PrepareCast(const Preparation& op) {
  return ForType(op.type(), [&]<typename In>(In) {
    if (op.output().type == TensorType::BOOL)
      return EachElement<In, uint8_t>(op, [](In x) { return x != 0; });
    return ForType(op.output().type, [&]<typename Out>(Out) {
      return EachElement<In, Out>(op, [](In x) {
        if constexpr (std::is_floating_point_v<In> && std::is_integral_v<Out>) {
          return static_cast<Out>(
              std::isnan(x) ? 0 : static_cast<int64_t>(std::clamp<double>(x, -0x1p62, 0x1p62)));
        } else {
          return static_cast<Out>(x);
        }
      });
    });
  });
}

Kernel PrepareSelect(const Preparation& op) {
  Shape condition = op.shape(0);
  // SELECT may choose whole rows.
  if (op.code() == SELECT) condition.resize(op.output().shape.size(), 1);
  const Shape& out = op.output().shape;
  Require(op.type(0) == TensorType::BOOL && op.type(1) == op.output().type &&
              op.type(2) == op.output().type && Broadcast(condition, out) == out &&
              Broadcast(op.shape(2), out) == out,
          "its operands do not fit each other");
  return ForType(op.type(1), [&]<typename T>(T) -> Kernel {
    return
        [rows = BroadcastRows<3>(out, {condition, op.shape(1), op.shape(2)})](const Operands& at) {
          rows.ForEach([&](int64_t start, const std::array<int64_t, 3>& offsets) {
            for (int64_t i = 0; i < rows.length(); ++i) {
              const int chosen = at.in<uint8_t>(0)[offsets[0] + i * rows.step(0)] != 0 ? 1 : 2;
              at.out<T>()[start + i] = at.in<T>(chosen)[offsets[chosen] + i * rows.step(chosen)];
            }
          });
        };
  });
}

Kernel PrepareSumOfAll(const Preparation& op) {
  for (int i = 0; i < op.input_count(); ++i)
    Require(op.shape(i) == op.output().shape, "its operands differ in shape");
  return [operands = op.input_count(), count = op.results()](const Operands& at) {
    std::fill_n(at.out<float>(), count, 0);
    for (int i = 0; i < operands; ++i)
      std::transform(at.out<float>(), at.out<float>() + count, at.in<float>(i), at.out<float>(),
                     std::plus());
  };
}

}  // namespace

litert::Activation ActivationOfArithmetic(const litert::OperatorView& op) {
  constexpr std::pair<Builtin, Options> kTables[] = {
      {ADD, Options::Add}, {SUB, Options::Sub}, {MUL, Options::Mul}, {DIV, Options::Div}};
  for (const auto& [code, table] : kTables) {
    if (code == op.code()) return op.options<litert::ActivationOptions>(table).activation();
  }
  return litert::Activation::NONE;
}

Kernel PrepareElementwise(Preparation& op) {
  if (op.code() == CAST) return PrepareCast(op);
  if (op.code() == SELECT || op.code() == SELECT_V2) return PrepareSelect(op);
  if (op.code() == ADD_N)
    return op.AllAre(TensorType::FLOAT32, op.input_count()) ? PrepareSumOfAll(op) : nullptr;
  if (op.code() == LOGICAL_NOT && op.AllAre(TensorType::BOOL))
    return EachElement<uint8_t, uint8_t>(op, std::logical_not());
  if (op.input_count() == 1)
    return op.AllAre(TensorType::FLOAT32) ? PrepareFloatFunction(op) : nullptr;
  if (op.input_count() != 2 || !op.Has(1) || op.type(0) != op.type(1)) return nullptr;
  Kernel kernel;
  if (op.AllAre(TensorType::FLOAT32)) kernel = PrepareFloatPair(op);
  if (op.AllAre(TensorType::INT32)) kernel = PrepareIntegerPair<int32_t>(op);
  if (op.AllAre(TensorType::INT64)) kernel = PrepareIntegerPair<int64_t>(op);
  return kernel ? kernel
                : ForType(op.type(), [&]<typename T>(T) { return PrepareComparison<T>(op); });
}

}  // namespace nforge::core::evaluate
