#include "core/evaluate/simd/vector_kernels.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>
#include <utility>

// The others would add to the build's time, and little to the speed.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/evaluate/simd/vector_kernels.cc"
#include <hwy/foreach_target.h>
// This must come after that.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace nforge::core::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanel>;
using Ints = hn::RebindToSigned<Floats>;
using F = hn::Vec<Floats>;
using I = hn::Vec<Ints>;
constexpr Floats kFloats;
constexpr Ints kInts;
constexpr hn::Rebind<int8_t, Ints> kBytes;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE F All(float value) { return hn::Set(kFloats, value); }
HWY_INLINE I All(int32_t value) { return hn::Set(kInts, value); }

// With one rounding, also where the processor has no such instruction.
HWY_INLINE F Fma(F a, F b, F c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  float x[kLanes], y[kLanes], z[kLanes];
  hn::StoreU(a, kFloats, x);
  hn::StoreU(b, kFloats, y);
  hn::StoreU(c, kFloats, z);
  for (int i = 0; i < kLanes; ++i) z[i] = std::fma(x[i], y[i], z[i]);
  return hn::LoadU(kFloats, z);
#endif
}

// These four touch only the first `count` lanes' memory.
HWY_INLINE F Load(const float* in, int64_t count) {
  return count >= kLanes ? hn::LoadU(kFloats, in) : hn::LoadN(kFloats, in, count);
}
HWY_INLINE I Load(const int8_t* in, int64_t count) {
  return hn::PromoteTo(kInts,
                       count >= kLanes ? hn::LoadU(kBytes, in) : hn::LoadN(kBytes, in, count));
}
HWY_INLINE void Store(F values, float* out, int64_t count) {
  count >= kLanes ? hn::StoreU(values, kFloats, out) : hn::StoreN(values, kFloats, out, count);
}
HWY_INLINE void Store(I values, int8_t* out, int64_t count) {
  const auto bytes = hn::DemoteTo(kBytes, values);
  count >= kLanes ? hn::StoreU(bytes, kBytes, out) : hn::StoreN(bytes, kBytes, out, count);
}
HWY_INLINE F LoadPadded(const float* in) { return hn::LoadU(kFloats, in); }
HWY_INLINE I LoadPadded(const int32_t* in) { return hn::LoadU(kInts, in); }

// x86 returns the second operand if one is NaN, so a NaN stays one.
template <typename V>
HWY_INLINE V Clamped(V x, V least, V most) {
  return hn::Min(most, hn::Max(least, x));
}

HWY_INLINE I Rescaled(I x, I fraction, I left, I right) {
  const hn::Repartition<int64_t, Ints> wide;
  const auto half = hn::Set(wide, int64_t{1} << 30);
  x = hn::Shl(x, left);
  const auto even =
      hn::BitCast(hn::RebindToUnsigned<decltype(wide)>(), hn::Add(hn::MulEven(x, fraction), half));
  const auto odd = hn::Add(hn::MulOdd(x, fraction), half);
  x = hn::OddEven(hn::BitCast(kInts, hn::ShiftLeft<1>(odd)),
                  hn::BitCast(kInts, hn::ShiftRight<31>(even)));
  // A half goes away from zero.
  const I mask = hn::Sub(hn::Shl(All(1), right), All(1));
  const I threshold = hn::Sub(hn::ShiftRight<1>(mask), hn::BroadcastSignBit(x));
  return hn::Sub(hn::Shr(x, right), hn::VecFromMask(kInts, hn::Gt(hn::And(x, mask), threshold)));
}

HWY_INLINE I Rescaled(I x, const FixedScale& scale) {
  return Rescaled(x, All(scale.fraction), All(scale.left), All(scale.right));
}

HWY_INLINE F Finished(F sums, const Epilogue<float>& e, int64_t /*column*/) {
  return Clamped(sums, All(e.least), All(e.most));
}

HWY_INLINE I Finished(I sums, const Epilogue<int8_t>& e, int64_t column) {
  const I scaled = Rescaled(sums, LoadPadded(e.fraction + column), LoadPadded(e.left + column),
                            LoadPadded(e.right + column));
  return Clamped(hn::Add(scaled, All(e.zero_point)), All(e.least), All(e.most));
}

// How a product takes one step along a run.
template <typename T>
struct Step;
template <>
struct Step<float> {
  using Sums = F;
  static constexpr int kElements = 1;
  static HWY_INLINE F Weights(const float* at) { return hn::LoadU(kFloats, at); }
  static HWY_INLINE F Input(const float* at) { return All(*at); }
  static HWY_INLINE F Add(F input, F weights, F sums) { return Fma(input, weights, sums); }
};
template <>
struct Step<int8_t> {
  using Sums = I;
  static constexpr int kElements = 4;
  static HWY_INLINE auto Weights(const int8_t* at) {
    return hn::LoadU(hn::Repartition<int8_t, Ints>(), at);
  }
  static HWY_INLINE auto Input(const int8_t* at) {
    int32_t four = 0;
    hwy::CopyBytes<4>(at, &four);
    return hn::BitCast(hn::Repartition<uint8_t, Ints>(), All(four));
  }
  template <typename Unsigned, typename Signed>
  static HWY_INLINE I Add(Unsigned input, Signed weights, I sums) {
    return hn::SumOfMulQuadAccumulate(kInts, input, weights, sums);
  }
};

#define NFORGE_UNROLLED _Pragma("GCC unroll 16")

// kRows rows of kVectors vectors of the result, whose sums stay in registers. If fewer rows are
// left, the last is computed several times.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const Product<T>& p, int64_t row, int64_t column) {
  using S = Step<T>;
  const int64_t last = std::ssize(p.input_rows) - 1,
                steps = (p.run_length + S::kElements - 1) / S::kElements;
  const int64_t panel = std::ssize(p.runs) * steps * kPanel * S::kElements;
  const T* weights = p.weights + column / kPanel * panel + column % kPanel * S::kElements;
  const int64_t next_vector = kLanes == kPanel ? panel : int64_t{kLanes} * S::kElements;
  typename S::Sums sums[kRows][kVectors];
  const T* rows[kRows];
  NFORGE_UNROLLED for (int r = 0; r < kRows; ++r) {
    rows[r] = p.input + p.input_rows[std::min(row + r, last)];
    NFORGE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = LoadPadded(p.epilogue.bias + column + int64_t{v} * kLanes);
      if constexpr (std::is_same_v<T, int8_t>) {
        if (p.row_terms != nullptr)
          sums[r][v] = hn::Add(sums[r][v], All(p.row_terms[std::min(row + r, last)]));
      }
    }
  }
  for (const int64_t start : p.runs) {
    for (int64_t at = start; at < start + steps * S::kElements;
         at += S::kElements, weights += kPanel * S::kElements) {
      decltype(S::Weights(weights)) w[kVectors];
      NFORGE_UNROLLED for (int v = 0; v < kVectors; ++v) w[v] =
          S::Weights(weights + v * next_vector);
      NFORGE_UNROLLED for (int r = 0; r < kRows; ++r) {
        const auto x = S::Input(rows[r] + at);
        NFORGE_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = S::Add(x, w[v], sums[r][v]);
      }
    }
  }
  // A copy, since a store could otherwise change it.
  const Epilogue<T> epilogue = p.epilogue;
  const int64_t columns = p.columns;
  NFORGE_UNROLLED for (int r = 0; r < kRows; ++r) {
    T* out = p.output + p.output_rows[std::min(row + r, last)];
    NFORGE_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const int64_t first = column + int64_t{v} * kLanes;
      if (first < columns)
        Store(Finished(sums[r][v], epilogue, first), out + first, columns - first);
    }
  }
}

template <typename T, int kRows, int kVectors>
void MultiplyRows(const Product<T>& p, int64_t row, int64_t end, int64_t column) {
  for (; end - row > 2; row += kRows) MultiplyTile<T, kRows, kVectors>(p, row, column);
  for (; row < end; ++row) MultiplyTile<T, 1, kVectors>(p, row, column);
}

template <typename T>
void Multiply(const Product<T>& p) {
  constexpr int64_t kCachedBytes = 384 << 10, kRowsAtOnce = 48;
  const int64_t rows = std::ssize(p.input_rows),
                column_bytes = std::ssize(p.runs) * p.run_length * sizeof(T);
  // Weights that stay in the cache serve a few rows at a time. Others are read once, for all rows.
  const int64_t block = column_bytes * p.columns <= kCachedBytes ? kRowsAtOnce : rows;
  for (int64_t row = 0; row < rows; row += block) {
    const int64_t end = std::min(row + block, rows);
    for (int64_t column = 0; column < p.columns;) {
      if constexpr (kLanes == kPanel) {
        const bool is_deep = column_bytes * 4 * kPanel > 2 * kCachedBytes && rows > 2;
        const int64_t left = (p.columns - column + kPanel - 1) / kPanel,
                      panels = std::min<int64_t>(left, is_deep                  ? 2
                                                       : left == 5 || left == 6 ? 3
                                                                                : 4);
        constexpr void (*kByPanels[])(const Product<T>&, int64_t, int64_t, int64_t) = {
            MultiplyRows<T, 8, 1>, MultiplyRows<T, 8, 2>, MultiplyRows<T, 8, 3>,
            MultiplyRows<T, 6, 4>};
        kByPanels[panels - 1](p, row, end, column);
        column += panels * kPanel;
      } else {
        MultiplyRows<T, std::is_same_v<T, float> ? 6 : 4, 2>(p, row, end, column);
        column += int64_t{2} * kLanes;
      }
    }
  }
}

HWY_INLINE F AddTap(F input, F weights, F sums) { return Fma(input, weights, sums); }
HWY_INLINE I AddTap(I input, I weights, I sums) {
  const hn::Repartition<int16_t, Ints> halves;
  return hn::Add(sums, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(halves, input),
                                               hn::BitCast(halves, weights)));
}

// The input may be read up to a vector past its end.
template <int kWindows, typename T, typename Weight>
HWY_INLINE void DepthwiseWindows(const DepthwiseRow<T, Weight>& d, int64_t x) {
  const int64_t padded = (d.channels + kPanel - 1) / kPanel * kPanel;
  for (int64_t channel = 0; channel < d.channels; channel += kLanes) {
    typename Step<T>::Sums sums[kWindows];
    NFORGE_UNROLLED for (auto& sum : sums) sum = LoadPadded(d.epilogue.bias + channel);
    const Weight* weights = d.weights + channel;
    for (const int32_t tap : d.taps) {
      const auto weight = LoadPadded(std::exchange(weights, weights + padded));
      const T* in = d.input + x * d.step + tap + channel;
      NFORGE_UNROLLED for (int i = 0; i < kWindows; ++i) sums[i] =
          AddTap(Load(in + i * d.step, kLanes), weight, sums[i]);
    }
    NFORGE_UNROLLED for (int i = 0; i < kWindows; ++i)
        Store(Finished(sums[i], d.epilogue, channel), d.output + (x + i) * d.channels + channel,
              d.channels - channel);
  }
}

template <typename T, typename Weight>
void Depthwise(const DepthwiseRow<T, Weight>& given) {
  // A copy, since a store could otherwise change it.
  const DepthwiseRow<T, Weight> d = given;
  constexpr int kWindows = 7;
  int64_t x = 0;
  for (; x + kWindows <= d.width; x += kWindows) DepthwiseWindows<kWindows>(d, x);
  for (; x < d.width; ++x) DepthwiseWindows<1>(d, x);
}

// From the highest power down.
template <typename... Coefficients>
HWY_INLINE F Polynomial(F x, float highest, Coefficients... others) {
  F sum = All(highest);
  ((sum = Fma(sum, x, All(others))), ...);
  return sum;
}

// Results that would be subnormal are 0.
HWY_INLINE F Exp(F x) {
  const F bounded = Clamped(x, All(-87.0F), All(89.0F));
  const I twos = hn::NearestInt(hn::Mul(bounded, All(std::numbers::log2e_v<float>)));
  const F whole = hn::ConvertTo(kFloats, twos);
  // ln 2 in two parts, of which the first has few bits.
  const F rest = Fma(whole, All(2.12194440e-4F), Fma(whole, All(-0.693359375F), bounded));
  const F series =
      Polynomial(rest, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
  const auto power = [](I n) HWY_ATTR {
    return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(n, All(127))));
  };
  const I half = hn::ShiftRight<1>(twos);
  return hn::IfThenZeroElse(hn::Lt(x, All(-87.0F)),
                            hn::Mul(hn::Mul(series, power(half)), power(hn::Sub(twos, half))));
}

HWY_INLINE F Sigmoid(F x) { return hn::Div(All(1.0F), hn::Add(All(1.0F), Exp(hn::Neg(x)))); }

HWY_INLINE F Tanh(F x) {
  const F small =
      hn::Mul(x, Polynomial(hn::Mul(x, x), 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F));
  const F size = hn::Abs(x),
          large =
              hn::Sub(All(1.0F), hn::Div(All(2.0F), hn::Add(Exp(hn::Add(size, size)), All(1.0F))));
  return hn::IfThenElse(hn::Lt(size, All(0.25F)), small, hn::CopySign(large, x));
}

// The series near 0, and elsewhere Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE F Erf(F x) {
  const F square = hn::Mul(x, x), size = hn::Abs(x);
  const F small = hn::Mul(hn::Mul(x, All(2 * std::numbers::inv_sqrtpi_v<float>)),
                          Polynomial(square, -1.0F / 42, 0.1F, -1.0F / 3, 1.0F));
  const F t = hn::Div(All(1.0F), Fma(size, All(0.3275911F), All(1.0F)));
  const F tail =
      Polynomial(t, -1.061405429F, 1.453152027F, -1.421413741F, 0.284496736F, -0.254829592F, 0.0F);
  return hn::IfThenElse(hn::Lt(size, All(0.25F)), small,
                        hn::CopySign(Fma(tail, Exp(hn::Neg(square)), All(1.0F)), x));
}

template <Unary kKind>
HWY_INLINE F Of(F x) {
  using enum Unary;
  const F half = hn::Mul(x, All(0.5F));
  if constexpr (kKind == kAbs) return hn::Abs(x);
  if constexpr (kKind == kErf) return Erf(x);
  if constexpr (kKind == kExp) return Exp(x);
  if constexpr (kKind == kGelu)
    return Fma(half, Erf(hn::Mul(x, All(std::numbers::sqrt2_v<float> / 2))), half);
  if constexpr (kKind == kGeluByTanh)
    return Fma(half, Tanh(hn::Mul(x, Polynomial(hn::Mul(x, x), 0.0356774081F, 0.7978845608F))),
               half);
  if constexpr (kKind == kHardSwish)
    return hn::Mul(x, Clamped(Fma(x, All(1.0F / 6), All(0.5F)), All(0.0F), All(1.0F)));
  if constexpr (kKind == kNeg) return hn::Neg(x);
  if constexpr (kKind == kRsqrt) return hn::Div(All(1.0F), hn::Sqrt(x));
  if constexpr (kKind == kSigmoid) return Sigmoid(x);
  if constexpr (kKind == kSqrt) return hn::Sqrt(x);
  if constexpr (kKind == kSquare) return hn::Mul(x, x);
  return Tanh(x);
}

template <Binary kKind>
HWY_INLINE F Of(F a, F b) {
  using enum Binary;
  if constexpr (kKind == kAdd) return hn::Add(a, b);
  if constexpr (kKind == kDiv) return hn::Div(a, b);
  if constexpr (kKind == kMaximum) return hn::Max(b, a);
  if constexpr (kKind == kMinimum) return hn::Min(b, a);
  if constexpr (kKind == kMul) return hn::Mul(a, b);
  if constexpr (kKind == kPrelu) return hn::IfThenElse(hn::Ge(a, All(0.0F)), a, hn::Mul(a, b));
  return hn::Sub(a, b);
}

template <Unary kKind>
void UnaryLoop(const float* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes)
    Store(Of<kKind>(Load(in + i, count - i)), out + i, count - i);
}

void ApplyUnary(Unary kind, const float* in, int64_t count, float* out) {
  [&]<size_t... kKinds>(std::index_sequence<kKinds...>) {
    constexpr void (*kLoops[])(const float*, int64_t,
                               float*) = {UnaryLoop<static_cast<Unary>(kKinds)>...};
    kLoops[static_cast<int>(kind)](in, count, out);
  }(std::make_index_sequence<static_cast<size_t>(Unary::kTanh) + 1>());
}

HWY_INLINE F Load(Run<float> run, int64_t at, int64_t count) {
  return run.step == 0 ? All(*run.values) : Load(run.values + at, count - at);
}
HWY_INLINE I Load(Run<int8_t> run, int64_t at, int64_t count) {
  return run.step == 0 ? All(int32_t{*run.values}) : Load(run.values + at, count - at);
}

template <Binary kKind>
void BinaryLoop(Run<float> a, Run<float> b, int64_t count, float least, float most, float* out) {
  for (int64_t i = 0; i < count; i += kLanes)
    Store(Clamped(Of<kKind>(Load(a, i, count), Load(b, i, count)), All(least), All(most)), out + i,
          count - i);
}

void ApplyBinary(Binary kind, Run<float> a, Run<float> b, int64_t count, float least, float most,
                 float* out) {
  [&]<size_t... kKinds>(std::index_sequence<kKinds...>) {
    constexpr decltype(&BinaryLoop<Binary::kAdd>) kLoops[] = {
        BinaryLoop<static_cast<Binary>(kKinds)>...};
    kLoops[static_cast<int>(kind)](a, b, count, least, most, out);
  }(std::make_index_sequence<static_cast<size_t>(Binary::kSub) + 1>());
}

void ApplyInt8(const Int8Arithmetic& given, Run<int8_t> a, Run<int8_t> b, int64_t count,
               int8_t* out) {
  const Int8Arithmetic p = given;
  for (int64_t i = 0; i < count; i += kLanes) {
    const I x = hn::Sub(Load(a, i, count), All(p.zero_points[0])),
            y = hn::Sub(Load(b, i, count), All(p.zero_points[1]));
    const I combined = p.multiplies ? hn::Mul(x, y)
                                    : hn::Add(Rescaled(x, p.scales[0]),
                                              hn::Mul(Rescaled(y, p.scales[1]), All(p.sign)));
    Store(Clamped(hn::Add(Rescaled(combined, p.result_scale), All(p.zero_point)), All(p.least),
                  All(p.most)),
          out + i, count - i);
  }
}

// Element i goes to the partial sum i % kPanel, whatever a vector's width is.
float Sum(const float* in, int64_t count) {
  float partial[kPanel] = {};
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    F sums = All(0.0F);
    for (int64_t i = lane; i < count; i += kPanel) sums = hn::Add(sums, Load(in + i, count - i));
    hn::StoreU(sums, kFloats, partial + lane);
  }
  NFORGE_UNROLLED for (int half = kPanel / 2; half > 0; half /= 2) {
    NFORGE_UNROLLED for (int i = 0; i < half; ++i) partial[i] += partial[i + half];
  }
  return partial[0];
}

void Softmax(const float* in, int64_t count, float beta, float* out) {
  F largest = All(in[0]);
  for (int64_t i = 0; i < count; i += kLanes)
    largest = hn::Max(largest, hn::LoadNOr(largest, kFloats, in + i, count - i));
  largest = hn::MaxOfLanes(kFloats, largest);
  for (int64_t i = 0; i < count; i += kLanes)
    Store(Exp(hn::Mul(hn::Sub(Load(in + i, count - i), largest), All(beta))), out + i, count - i);
  const F factor = All(1 / Sum(out, count));
  for (int64_t i = 0; i < count; i += kLanes)
    Store(hn::Mul(Load(out + i, count - i), factor), out + i, count - i);
}

void Quantize(const float* in, int64_t count, float scale, int32_t zero_point, int8_t* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    // A NaN becomes the lowest value.
    const F steps =
        hn::Min(hn::Max(hn::Div(Load(in + i, count - i), All(scale)), All(-512.0F)), All(512.0F));
    const F nudged = hn::Add(steps, hn::CopySign(All(0.49999997F), steps));
    Store(hn::Add(hn::ConvertTo(kInts, nudged), All(zero_point)), out + i, count - i);
  }
}

void AddRows(const float* in, int64_t rows, int64_t step, int64_t columns, const ColumnSums& sums) {
  // So few rows stay in the cache until their last columns have been read.
  constexpr int64_t kRows = 16;
  for (int64_t first = 0; first < rows; first += kRows) {
    for (int64_t c = 0; c < columns; c += kLanes) {
      const int64_t left = columns - c;
      F least = Load(sums.least + c, left), most = Load(sums.most + c, left), sum = All(0.0F),
        squares = sum, nonzero = sum;
      for (int64_t row = first; row < std::min(first + kRows, rows); ++row) {
        const F x = Load(in + row * step + c, left);
        least = hn::IfThenElse(hn::Lt(x, least), x, least);
        most = hn::IfThenElse(hn::Gt(x, most), x, most);
        sum = hn::Add(sum, x);
        squares = hn::Add(squares, hn::Mul(x, x));
        nonzero = hn::Add(nonzero, hn::IfThenZeroElse(hn::Eq(x, All(0.0F)), All(1.0F)));
      }
      Store(least, sums.least + c, left);
      Store(most, sums.most + c, left);
      Store(hn::Add(sum, Load(sums.sum + c, left)), sums.sum + c, left);
      Store(hn::Add(squares, Load(sums.squares + c, left)), sums.squares + c, left);
      Store(hn::Add(nonzero, Load(sums.nonzero + c, left)), sums.nonzero + c, left);
    }
  }
}

#undef NFORGE_UNROLLED

}  // namespace

const VectorKernels* KernelTable() {
  static constexpr VectorKernels kTable = {Multiply<float>,
                                           Multiply<int8_t>,
                                           Depthwise<float, float>,
                                           Depthwise<int8_t, int32_t>,
                                           ApplyUnary,
                                           ApplyBinary,
                                           ApplyInt8,
                                           Sum,
                                           Softmax,
                                           Quantize,
                                           AddRows};
  return &kTable;
}

}  // namespace nforge::core::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nforge::core::simd {

HWY_EXPORT(KernelTable);

const VectorKernels& Kernels() { return *HWY_DYNAMIC_DISPATCH(KernelTable)(); }

}  // namespace nforge::core::simd
#endif
