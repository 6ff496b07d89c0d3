#include "core/passes/quantize/kernel_limits.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

// The factor from an integer kernel's accumulator to its output, and the largest that LiteRT's
// fixed-point arithmetic takes without overflowing or aborting.
struct Multiplier {
  double value = 1;
  double limit = 1 << 22;
};

Multiplier MultiplierOf(const ir::Program& program, const ir::Op& op) {
  const double a = program.quant(op.inputs.front()).scale,
               b = program.quant(op.inputs.back()).scale;
  const double out = program.quant(op.output).scale;
  if (op.filter)
    return {a * std::ranges::max(op.filter->weights.quantization()->scales) / out, 1 << 14};
  switch (op.kind) {
    case kMul:
    case kBatchMatMul:
      return {a * b / out, 1 << 14};
    case kPrelu:
      return {std::max(a / (1 << 8), a * b) / out, 1 << 14};
    case kAdd:
    case kSub:
      return {std::max(a, b) / out, 1 << 18};
    case kHardSwish:
      return {a / out, 127};
    case kLeakyRelu:
      return {a * std::max(op.value, 1.0) / out, 1 << 20};
    case kRequantize:
      return {a / out, 1 << 20};
    case kAbs:
    case kClamp:
      return {a / out};
    case kRsqrt:
      // TFLite Micro's kernel has 20 spare bits, and only shifts right below that.
      return {1 / (std::sqrt(a) * out), 1 << 19};
    default:
      return {};
  }
}

// What the products of each output channel can add up to, in steps of the accumulator.
std::vector<ir::Interval> ProductSums(const ir::Filter& filter, ir::Quant input) {
  CostLimit::Use(filter.weights.bytes(), sizeof(double));
  const SharedBytes weights = filter.weights.RowMajor();
  const size_t per_channel = weights.size() / filter.bias.size();
  std::vector<ir::Interval> sums(filter.bias.size(), {0, 0});
  for (size_t i = 0; i < weights.size(); ++i) {
    const double weight = static_cast<int8_t>(weights.data()[i]);
    const ir::Interval term = ir::Interval::Between(weight * (-128 - input.zero_point),
                                                    weight * (127 - input.zero_point));
    ir::Interval& sum = sums[i / per_channel];
    sum = {sum.lo + term.lo, sum.hi + term.hi};
  }
  return sums;
}

// The most that rounding a bias to its accumulator's step moves a channel.
double BiasError(const ir::Filter& filter, ir::Quant input) {
  double worst = 0;
  for (size_t i = 0; i < filter.bias.size(); ++i)
    worst =
        std::max(worst, std::abs(std::remainder(filter.bias[i], filter.AccumulatorStep(i, input))));
  return worst;
}

// A clamp that cuts elsewhere than a ReLU or a ReLU6 needs what MAXIMUM needs.
ir::OpKind NeededKind(const ir::Program& program, const ir::Op& op) {
  if (op.kind != kClamp) return op.kind;
  const ir::Quant quant = program.quant(op.output);
  for (const ir::Interval plain : {ir::Interval{}, ir::kRelu, ir::kRelu6}) {
    if (quant.Stored(plain.lo) == quant.Stored(op.bounds.lo) &&
        quant.Stored(plain.hi) == quant.Stored(op.bounds.hi))
      return kClamp;
  }
  return kMaximum;
}

}  // namespace

bool AccumulatorFits(const ir::Filter& filter, ir::Quant input) {
  constexpr ir::Interval kInt32 = {-2.147e9, 2.147e9};
  const int64_t products = filter.weights.bytes() / std::ssize(filter.bias);
  const double bound = 128.0 * 255 * static_cast<double>(products);
  // Most layers are far from the limit, and need no pass over their weights.
  std::vector<ir::Interval> sums;
  for (size_t i = 0; i < filter.bias.size(); ++i) {
    const double step = filter.AccumulatorStep(i, input), bias = filter.bias[i] / step;
    if (!std::isnormal(static_cast<float>(step))) return false;
    if (std::abs(bias) + bound <= kInt32.hi) continue;
    if (sums.empty()) sums = ProductSums(filter, input);
    if (!kInt32.Contains({bias + sums[i].lo, bias + sums[i].hi})) return false;
  }
  return true;
}

void CheckKernelLimits(const ir::Program& program, const Target& target,
                       std::vector<Violation>& violations) {
  for (const ir::Op& op : program.ops) {
    const auto violate = [&](const Rule& rule, const auto&... actual) {
      violations.push_back({op.source, &rule, absl::StrCat(actual...)});
    };
    if (const ir::OpKind kind = NeededKind(program, op); !target.operators.contains(kind))
      violate(rules::kUnsupportedOperator, "NXP lists no ", Name(kind), " for the ", target.name);
    const int64_t elements = NumElements(program.shape(op.output));
    if (elements > target.max_elements)
      violate(rules::kTensorSize, "it needs a tensor of ", elements);
    const Multiplier multiplier = MultiplierOf(program, op);
    if (!(multiplier.value <= multiplier.limit) || !std::isnormal(program.quant(op.output).scale)) {
      violate(rules::kScaleRatio, "the ratio is ", multiplier.value, ", and the kernel takes ",
              multiplier.limit);
    }
    const ir::Quant in = program.quant(op.inputs[0]);
    if (op.filter && !AccumulatorFits(*op.filter, in)) {
      violate(rules::kBiasRange, "a channel's does not");
    } else if (op.filter && multiplier.value > 2) {
      const double steps = BiasError(*op.filter, in) / program.quant(op.output).scale;
      if (steps > 1)
        violate(rules::kScaleRatio, "rounding the bias moves a channel by ", steps, " steps");
    }
    const int32_t left = program.quant(op.inputs.front()).zero_point,
                  right = program.quant(op.inputs.back()).zero_point;
    if (op.kind == kBatchMatMul && (left != 0 || right != 0)) {
      violate(rules::kMatmulZeroPoint, "the zero points are ", left, " and ", right);
    }
  }
}

}  // namespace nforge::core
