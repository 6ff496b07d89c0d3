#include "core/evaluate/kernels/fixed_point.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

namespace nforge::core::evaluate {
namespace {

int32_t InFixedPoint(double value, int fraction_bits) {
  return static_cast<int32_t>(std::llround(std::ldexp(value, fraction_bits)));
}

int32_t SaturatingShift(int64_t x, int left) { return Saturate<int32_t>(x * (int64_t{1} << left)); }

// 2 / (1 + x) in Q29, for x from 0 to 1 in Q31, by three steps of Newton's method.
int32_t TwoOverOnePlus(int32_t x) {
  const auto half_divisor = static_cast<int32_t>((int64_t{x} + INT32_MAX + 1) / 2);
  int32_t estimate =
      InFixedPoint(48.0 / 17, 29) + MultiplyQ31(half_divisor, InFixedPoint(-32.0 / 17, 29));
  for (int step = 0; step < 3; ++step)
    estimate +=
        SaturatingShift(MultiplyQ31(estimate, (1 << 29) - MultiplyQ31(half_divisor, estimate)), 2);
  return estimate;
}

// For x from -1/4 to 0, in Q31: the series around -1/8, up to the fourth power.
int32_t ExpOfQuarter(int32_t x) {
  const int32_t centre = InFixedPoint(std::exp(-0.125), 31), d = x + (1 << 28);
  const int32_t square = MultiplyQ31(d, d), cube = MultiplyQ31(square, d),
                fourth = MultiplyQ31(square, square);
  const int32_t higher = RoundingShift(
      MultiplyQ31(RoundingShift(fourth, 2) + cube, InFixedPoint(1.0 / 3, 31)) + square, 1);
  return Saturate<int32_t>(int64_t{centre} + MultiplyQ31(centre, d + higher));
}

// The logistic function of i / 24 in Q16, with `bits` more that are interpolated. Each point is
// moved by half of what a straight line misses between it and its neighbours.
int32_t InterpolatedLogistic(uint32_t position, int bits) {
  static const std::array<int32_t, 256> kPoints = [] {
    const auto at = [](int i) { return 65536 / (1 + std::exp(-i / 24.0)); };
    std::array<int32_t, 256> points = {};
    for (int i = 0; i < 255; ++i)
      points[i] =
          static_cast<int32_t>(std::lround(at(i) - (at(i + 1) - 2 * at(i) + at(i - 1)) / 16));
    points[255] = 65535;
    return points;
  }();
  const uint32_t point = position >> bits;
  const auto between = static_cast<int32_t>(position - (point << bits));
  return (kPoints[point] << bits) + between * (kPoints[point + 1] - kPoints[point]);
}

}  // namespace

FixedScale FixedWithExponent(int32_t fraction, int exponent) {
  if (exponent < -31) return {};
  return {fraction, std::clamp(exponent, 0, 31), std::max(-exponent, 0)};
}

FixedScale ToFixed(double factor) {
  if (!std::isfinite(factor)) return {INT32_MAX, 31};
  int exponent = 0;
  const int64_t fraction = std::llround(std::ldexp(std::frexp(factor, &exponent), 31));
  return fraction > INT32_MAX ? FixedWithExponent(1 << 30, exponent + 1)
                              : FixedWithExponent(static_cast<int32_t>(fraction), exponent);
}

std::pair<int32_t, int32_t> StoredBounds(ir::Interval bounds, ir::Quant quant) {
  const auto stored = [quant](double bound) {
    return static_cast<int32_t>(std::clamp(
        std::round(static_cast<float>(bound) / quant.scale) + static_cast<float>(quant.zero_point),
        -128.0F, 127.0F));
  };
  return {stored(bounds.lo), stored(bounds.hi)};
}

int32_t ExpOfNegative(int32_t x, int fraction_bits) {
  if (x == 0) return INT32_MAX;
  const int32_t quarter = 1 << (fraction_bits - 2), within = (x & (quarter - 1)) - quarter;
  int32_t result = ExpOfQuarter(SaturatingShift(within, 31 - fraction_bits));
  // Each bit of what is left, from a quarter up, stands for one factor.
  const int64_t rest = int64_t{within} - x;
  for (int power = -2; fraction_bits + power < 31; ++power) {
    if ((rest >> (fraction_bits + power) & 1) != 0)
      result = MultiplyQ31(result, InFixedPoint(std::exp(-std::ldexp(1, power)), 31));
  }
  return result;
}

int32_t LogisticQ31(int32_t x) {
  if (x == 0) return 1 << 30;
  const int32_t above = SaturatingShift(TwoOverOnePlus(ExpOfNegative(x > 0 ? -x : x, 27)), 1);
  return x > 0 ? above : INT32_MAX - above;
}

int32_t TanhQ31(int32_t x) {
  if (x == 0) return 0;
  const int32_t above =
      SaturatingShift(TwoOverOnePlus(ExpOfNegative(x > 0 ? -x : x, 26)) - (1 << 29), 2);
  return x > 0 ? above : -above;
}

Reciprocal::Reciprocal(int32_t x) {
  const int zeros = std::countl_zero(static_cast<uint32_t>(x));
  fraction = SaturatingShift(
      TwoOverOnePlus(static_cast<int32_t>((static_cast<uint32_t>(x) << zeros) - (1U << 31))), 1);
  bits = 31 - zeros;
}

FixedScale InverseRoot(int32_t x) {
  if (x <= 1) return {INT32_MAX};
  // Powers of four bring it between 2^27 and 2^29.
  int right = 11;
  for (; x >= 1 << 29; x /= 4) ++right;
  for (; x < 1 << 27; x *= 4) --right;
  const int32_t half = RoundingShift(x >> 1, 1);
  // Five steps of Newton's method in Q28, from 1.
  int32_t root = 1 << 28;
  for (int step = 0; step < 5; ++step) {
    const int32_t cube = SaturatingShift(MultiplyQ31(MultiplyQ31(root, root), root), 6);
    root = SaturatingShift(int64_t{MultiplyQ31(3 << 27, root)} - MultiplyQ31(half, cube), 3);
  }
  root = MultiplyQ31(root, InFixedPoint(std::numbers::sqrt2 / 2, 31));
  return {root << std::max(-right, 0), 0, std::max(right, 0)};
}

int16_t Logistic16(int32_t tripled) {
  const uint32_t size = std::abs(tripled);
  const int32_t above = size >= 255 << 9 ? 0x7FFF << 10 : InterpolatedLogistic(size, 9);
  return static_cast<int16_t>((tripled >= 0 ? above + 512 : (1 << 25) - above + 511) >> 10);
}

int16_t Tanh16(int32_t tripled) {
  const uint32_t size = std::abs(tripled);
  const int32_t above =
      (size >= 255 << 8 ? 0xFFFF << 8 : InterpolatedLogistic(size, 8)) - (1 << 23);
  return static_cast<int16_t>((tripled >= 0 ? above + 128 : 127 - above) >> 8);
}

}  // namespace nforge::core::evaluate
