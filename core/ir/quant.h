#ifndef NFORGE_CORE_IR_QUANT_H_
#define NFORGE_CORE_IR_QUANT_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace nforge::core::ir {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A closed range of real values. The default is all of them.
struct Interval {
  double lo = -kInfinity;
  double hi = kInfinity;

  static Interval Empty() { return {kInfinity, -kInfinity}; }
  static Interval Between(double a, double b) { return {std::min(a, b), std::max(a, b)}; }

  bool empty() const { return lo > hi; }
  double magnitude() const { return std::max(std::abs(lo), std::abs(hi)); }
  bool Contains(Interval other, double slack = 0) const {
    return lo - slack <= other.lo && other.hi <= hi + slack;
  }
  Interval Union(Interval other) const { return {std::min(lo, other.lo), std::max(hi, other.hi)}; }

  // As torch.clamp: if the bounds cross, the upper one wins.
  double Clamp(double value) const { return std::min(std::max(value, lo), hi); }
  Interval Clamp(Interval other) const { return {Clamp(other.lo), Clamp(other.hi)}; }

  friend bool operator==(const Interval&, const Interval&) = default;
};

// How an int8 tensor stands for real values: (stored - zero_point) * scale.
struct Quant {
  float scale = 1;
  int32_t zero_point = 0;

  // The finest parameters that hold `range` and represent zero exactly.
  static Quant Covering(Interval range) {
    range = range.Union({0, 0});
    const auto scale = static_cast<float>((range.hi - range.lo) / 255);
    if (!std::isnormal(scale)) return {};
    return {scale, static_cast<int32_t>(std::nearbyint(-128 - range.lo / scale))};
  }

  double Real(int stored) const { return static_cast<double>(stored - zero_point) * scale; }
  Interval range() const { return {Real(-128), Real(127)}; }

  // Rounds as PyTorch does: in single precision, by the reciprocal, ties to even.
  int8_t Stored(double real) const {
    const float steps = std::nearbyint(static_cast<float>(real) * (1.0F / scale));
    if (std::isnan(steps)) return static_cast<int8_t>(zero_point);
    return static_cast<int8_t>(std::clamp(steps + static_cast<float>(zero_point), -128.0F, 127.0F));
  }

  friend bool operator==(const Quant&, const Quant&) = default;
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_QUANT_H_
