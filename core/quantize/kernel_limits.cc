#include "core/quantize/kernel_limits.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/target/general_rules.h"

namespace nforge {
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
      return {a * std::max(op.value, 1.0) / out};
    case kAbs:
    case kClamp:
    case kRequantize:
      return {a / out};
    case kRsqrt:
      // TFLite Micro's kernel has 20 spare bits, and only shifts right below that.
      return {1 / (std::sqrt(a) * out), 1 << 19};
    default:
      return {};
  }
}

// Leaves the accumulator room for the products.
bool BiasFits(const ir::Filter& filter, double input_scale) {
  const std::vector<float>& scales = filter.weights.quantization()->scales;
  for (size_t i = 0; i < filter.bias.size(); ++i) {
    const double step = input_scale * scales[scales.size() == 1 ? 0 : i];
    if (!(std::abs(filter.bias[i]) <= step * 2.14e9) || !std::isnormal(static_cast<float>(step)))
      return false;
  }
  return true;
}

}  // namespace

void CheckKernelLimits(const ir::Program& program, const Target& target,
                       std::vector<Violation>& violations) {
  for (const ir::Op& op : program.ops) {
    const auto violate = [&](const Rule& rule, const auto&... actual) {
      violations.push_back({op.source, &rule, absl::StrCat(actual...)});
    };
    const int64_t elements = NumElements(program.shape(op.output));
    if (elements > target.max_elements)
      violate(rules::kTensorSize, "it needs a tensor of ", elements);
    const Multiplier multiplier = MultiplierOf(program, op);
    if (!(multiplier.value <= multiplier.limit) || !std::isnormal(program.quant(op.output).scale)) {
      violate(rules::kScaleRatio, "the ratio is ", multiplier.value, ", and the kernel takes ",
              multiplier.limit);
    }
    if (op.filter && !BiasFits(*op.filter, program.quant(op.inputs[0]).scale)) {
      violate(rules::kBiasRange, "a channel's bias does not");
    }
    const int32_t left = program.quant(op.inputs.front()).zero_point,
                  right = program.quant(op.inputs.back()).zero_point;
    if (op.kind == kBatchMatMul && (left != 0 || right != 0)) {
      violate(rules::kMatmulZeroPoint, "the zero points are ", left, " and ", right);
    }
  }
}

}  // namespace nforge
