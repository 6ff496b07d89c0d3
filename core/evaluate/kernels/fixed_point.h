#ifndef NFORGE_CORE_EVALUATE_KERNELS_FIXED_POINT_H_
#define NFORGE_CORE_EVALUATE_KERNELS_FIXED_POINT_H_

#include <algorithm>
#include <cstdint>

#include "core/evaluate/simd/vector_kernels.h"
#include "core/ir/quant.h"

namespace nforge::core::evaluate {

// The integer arithmetic of TFLite's quantized kernels. "Qn" is an int32 with n bits after the
// point.

using simd::FixedScale;

FixedScale ToFixed(double factor);
// `exponent` is positive for a shift to the left.
FixedScale FixedWithExponent(int32_t fraction, int exponent);
inline int ExponentOf(FixedScale scale) { return scale.left - scale.right; }

// The product of two Q31 numbers, with a half rounded up.
inline int32_t MultiplyQ31(int32_t a, int32_t b) {
  return static_cast<int32_t>(std::min<int64_t>((int64_t{a} * b + (1 << 30)) >> 31, INT32_MAX));
}

// A half goes away from zero.
inline int32_t RoundingShift(int64_t x, int right) {
  const int64_t half = (int64_t{1} << right) >> 1;
  return static_cast<int32_t>(x < 0 ? -((half - x) >> right) : (x + half) >> right);
}

// The shift to the left wraps around, as it does on a board.
inline int32_t Rescale(int32_t x, FixedScale scale) {
  return RoundingShift(
      MultiplyQ31(static_cast<int32_t>(static_cast<uint32_t>(x) << scale.left), scale.fraction),
      scale.right);
}

template <typename T>
T Saturate(int64_t x) {
  return static_cast<T>(
      std::clamp<int64_t>(x, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

// The stored int8 values that real bounds let through.
std::pair<int32_t, int32_t> StoredBounds(ir::Interval bounds, ir::Quant quant);

// e^x in Q31, for x <= 0 with `fraction_bits` bits after the point.
int32_t ExpOfNegative(int32_t x, int fraction_bits);
// Of Q27, in Q31.
int32_t LogisticQ31(int32_t x);
int32_t TanhQ31(int32_t x);

// For x > 0: 1 / x = fraction / 2^31 / 2^bits, if x is taken as a whole number.
struct Reciprocal {
  explicit Reciprocal(int32_t x);

  int32_t fraction = 0;
  int bits = 0;
};

// 1 / sqrt(x), for x > 0.
FixedScale InverseRoot(int32_t x);

// For an LSTM, in Q15. The argument is three times the value in Q12.
int16_t Logistic16(int32_t tripled);
int16_t Tanh16(int32_t tripled);

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_KERNELS_FIXED_POINT_H_
