#include "core/passes/quantize/quantize.h"

#include <gtest/gtest.h>

#include "core/ir/text_form.h"
#include "core/passes/quantize/ranges.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

// The program, or else the first violation's code.
std::string Quantized(RewriteLevel level, std::string_view sketch) {
  std::vector<Violation> violations;
  const QuantizedProgram result = Quantize(Parsed(sketch), DefaultTarget(), level, violations);
  return violations.empty() ? ToText(result.program) : std::string(violations[0].rule->code);
}

TEST(Quantize, RoundsOnceThroughSelectionsAndScaling) {
  EXPECT_EQ(Quantized(RewriteLevel::kExact, R"(program sketch
    %x = input shape=2,3 quant=0.5,0
    %y = input shape=2,3 quant=0.25,1
    %sum = add %x %y shape=2,3
    %cut = clamp %sum shape=2,3 bounds=-1,4
    %factor = constant shape=1,1 type=float32 values=-0.5
    %scaled = mul %cut %factor shape=2,3
    %out = requantize %scaled shape=2,3 quant=0.125,7
    output %out)"),
            Text(R"(program quantized
    %x = input shape=2,3 quant=0.5,0
    %y = input shape=2,3 quant=0.25,1
    %sum = add %x %y shape=2,3 quant=0.25,-8
    %cut = clamp %sum shape=2,3 quant=0.25,-8 bounds=-1,4
    %factor = constant shape=1,1 type=int8 scales=0.0019607844 zero_points=127 values=-128
    %out = mul %cut %factor shape=2,3 quant=0.125,7
    output %out)"));
}

TEST(Quantize, RequantizesAfterASelectionThatShrinks) {
  constexpr std::string_view kSketch = R"(program sketch
    %x = input shape=2,3 quant=0.5,0
    %column = slice %x shape=2,1 offsets=0,0
    %out = requantize %column shape=2,1 quant=0.25,0
    output %out)";
  EXPECT_EQ(Quantized(RewriteLevel::kExact, kSketch), Text(R"(program quantized
    %x = input shape=2,3 quant=0.5,0
    %column = slice %x shape=2,1 quant=0.5,0 offsets=0,0
    %out = requantize %column shape=2,1 quant=0.25,0
    output %out)"));
  EXPECT_EQ(Quantized(RewriteLevel::kNone, kSketch), "requantization");
}

constexpr std::string_view kSilu = R"(program sketch
    %x = input shape=2,3 quant=0.0625,0
    %gate = sigmoid %x shape=2,3
    %silu = mul %x %gate shape=2,3
    %out = requantize %silu shape=2,3 quant=0.03125,-100
    output %out)";

TEST(Quantize, NewRoundingNeedsTheHighestLevel) {
  EXPECT_EQ(Quantized(RewriteLevel::kAll, kSilu), Text(R"(program quantized
    %x = input shape=2,3 quant=0.0625,0
    %gate = sigmoid %x shape=2,3 quant=0.00390625,-128
    %out = mul %x %gate shape=2,3 quant=0.03125,-100
    output %out)"));
  EXPECT_EQ(Quantized(RewriteLevel::kExact, kSilu), "float_stretch");
}

TEST(Quantize, RefusesARangeThatDrownsTheSignal) {
  EXPECT_EQ(Quantized(RewriteLevel::kAll, R"(program sketch
    %x = input shape=2,3 quant=0.125,0
    %large = exp %x shape=2,3
    %back = log %large shape=2,3
    %out = requantize %back shape=2,3 quant=0.125,0
    output %out)"),
            "derived_noise");
}

TEST(Quantize, RefusesAnOperatorThatTheChipLacks) {
  Target chip = DefaultTarget();
  chip.operators = {ir::OpKind::kMul};
  std::vector<Violation> violations;
  Quantize(Parsed(kSilu), chip, RewriteLevel::kAll, violations);
  ASSERT_EQ(violations.size(), 1);
  EXPECT_EQ(violations[0].actual, "NXP lists no sigmoid for the imxrt700");
}

TEST(RangeAnalysis, SeesThatOperandsAreRelated) {
  const ir::Program sketch = Parsed(R"(program sketch
    %x = input shape=2,3 quant=0.0625,0
    %y = input shape=2,3 quant=0.0625,0
    %gate = sigmoid %x shape=2,3
    %silu = mul %x %gate shape=2,3
    %unrelated = mul %y %gate shape=2,3)");
  RangeAnalysis ranges(sketch);
  EXPECT_NEAR(ranges.RangeOf(sketch.ops[1].output).lo, -0.278, 0.001);
  EXPECT_NEAR(ranges.RangeOf(sketch.ops[2].output).lo, -8, 0.01);
}

}  // namespace
}  // namespace nforge::core
