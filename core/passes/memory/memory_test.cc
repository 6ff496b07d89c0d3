#include "core/passes/memory/memory.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "core/ir/text_form.h"
#include "core/passes/memory/split_rules.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

// Its middle tensor has 16 KiB, and the others 1 KiB.
constexpr std::string_view kWideInside = R"(program laid_out
    %x = input shape=1,32,32,1 quant=1,0
    %wide = resize_nearest %x shape=1,128,128,1 quant=1,0
    %out = max_pool %wide shape=1,32,32,1 quant=1,0 size=4 stride=4
    output %out)";

int64_t Peak(const ir::Program& program) {
  return std::ranges::max(LiveBytes(program, DefaultTarget()));
}

TEST(LiveBytes, AReshapeTakesMemoryOnlyOnTfLiteMicro) {
  const ir::Program program = Parsed(R"(program laid_out
    %x = input shape=1,64 quant=1,0
    %view = reshape %x shape=8,8 quant=1,0
    %out = add %view %view shape=8,8 quant=1,0
    output %out)");
  EXPECT_EQ(LiveBytes(program, DefaultTarget()), (std::vector<int64_t>{64, 128}));
  EXPECT_EQ(LiveBytes(program, DefaultTarget(), /*counts_views=*/true),
            (std::vector<int64_t>{128, 128}));
}

TEST(OrderOperators, FinishesOneBranchBeforeItStartsTheNext) {
  ir::Program program = Parsed(R"(program laid_out
    %x = input shape=1,32,32,1 quant=1,0
    %a = resize_nearest %x shape=1,128,128,1 quant=1,0
    %b = resize_nearest %x shape=1,128,128,1 quant=1,0
    %small_a = max_pool %a shape=1,32,32,1 quant=1,0 size=4 stride=4
    %small_b = max_pool %b shape=1,32,32,1 quant=1,0 size=4 stride=4
    %out = add %small_a %small_b shape=1,32,32,1 quant=1,0
    output %out)");
  EXPECT_EQ(Peak(program), 33 << 10);
  OrderOperators(program, DefaultTarget());
  EXPECT_EQ(Peak(program), 18 << 10);
}

TEST(TileOperators, MeetsAGoalOrChangesNothing) {
  ir::Program program = Parsed(kWideInside);
  EXPECT_FALSE(TileOperators(program, DefaultTarget(), {1 << 10}));
  EXPECT_EQ(ir::ToText(program), Text(kWideInside));
  EXPECT_TRUE(TileOperators(program, DefaultTarget(), {8 << 10}));
  EXPECT_LE(Peak(Parsed(ir::ToText(program))), 8 << 10);
}

TEST(SplitRule, AWindowNeedsItsRowsAndItsOverlap) {
  const ir::Program program = Parsed(R"(program laid_out
    %x = input shape=1,9,9,1 quant=1,0
    %out = max_pool %x shape=1,4,4,1 quant=1,0 size=3 stride=2
    output %out)");
  const std::optional<SplitRule> rule = SplitRule::For(program, program.ops[0], /*axis=*/1);
  EXPECT_EQ(rule ? rule->Needed(0, {1, 3}) : Rows(), (Rows{2, 7}));
}

}  // namespace
}  // namespace nforge::core
