#include "core/passes/quantize/quantize.h"

#include <gtest/gtest.h>

#include "core/ir/builder.h"
#include "core/ir/print.h"
#include "core/passes/quantize/ranges.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

class QuantizeTest : public testing::Test {
 protected:
  ir::TensorId Input(ir::Quant quant) {
    sketch_.inputs.push_back({0, sketch_.AddTensor({2, 3}, quant)});
    return sketch_.inputs.back().tensor;
  }

  void Output(ir::TensorId x, ir::Quant quant) {
    sketch_.outputs.push_back({0, b_.Requantize(x, quant)});
  }

  // The program, or else the first violation's code.
  std::string Run(RewriteLevel level) {
    std::vector<Violation> violations;
    const QuantizedProgram result = Quantize(sketch_, DefaultTarget(), level, violations);
    return violations.empty() ? ToString(result.program) : std::string(violations[0].rule->code);
  }

  ir::Program sketch_;
  ir::Builder b_{sketch_};
};

TEST_F(QuantizeTest, RoundsOnceThroughSelectionsAndScaling) {
  const ir::TensorId x = Input({0.5, 0});
  const ir::TensorId sum = b_.Binary(kAdd, x, Input({0.25, 1}));
  Output(b_.Scale(b_.Clamp(sum, {-1, 4}), -0.5), {0.125, 7});
  EXPECT_EQ(Run(RewriteLevel::kExact),
            "%2 = add(%0, %1) [2, 3] q(0.25, -8)\n"
            "%3 = clamp(%2) [2, 3] in [-1, 4] q(0.25, -8)\n"
            "%5 = mul(%3, %4) [2, 3] q(0.125, 7)\n");
}

TEST_F(QuantizeTest, RequantizesAfterASelectionThatShrinks) {
  Output(b_.Slice(Input({0.5, 0}), 1, 0, 1), {0.25, 0});
  EXPECT_EQ(Run(RewriteLevel::kExact),
            "%1 = slice(%0) [2, 1] q(0.5, 0)\n%2 = requantize(%1) [2, 1] q(0.25, 0)\n");
  EXPECT_EQ(Run(RewriteLevel::kNone), "requantization");
}

TEST_F(QuantizeTest, NewRoundingNeedsTheHighestLevel) {
  const ir::TensorId x = Input({0.0625, 0});
  Output(b_.Binary(kMul, x, b_.Unary(kSigmoid, x)), {0.03125, -100});
  EXPECT_EQ(
      Run(RewriteLevel::kAll),
      "%1 = sigmoid(%0) [2, 3] q(0.00390625, -128)\n%2 = mul(%0, %1) [2, 3] q(0.03125, -100)\n");
  EXPECT_EQ(Run(RewriteLevel::kExact), "float_stretch");
}

TEST_F(QuantizeTest, RefusesARangeThatDrownsTheSignal) {
  Output(b_.Unary(kLog, b_.Unary(kExp, Input({0.125, 0}))), {0.125, 0});
  EXPECT_EQ(Run(RewriteLevel::kAll), "derived_noise");
}

TEST_F(QuantizeTest, RangesSeeThatOperandsAreRelated) {
  const ir::TensorId x = Input({0.0625, 0});
  const ir::TensorId silu = b_.Binary(kMul, x, b_.Unary(kSigmoid, x));
  const ir::TensorId unrelated = b_.Binary(kMul, Input({0.0625, 0}), b_.Unary(kSigmoid, x));
  RangeAnalysis ranges(sketch_);
  EXPECT_NEAR(ranges.RangeOf(silu).lo, -0.278, 0.001);
  EXPECT_NEAR(ranges.RangeOf(unrelated).lo, -8, 0.01);
}

}  // namespace
}  // namespace nforge::core
