#include "core/passes/layout/apply_layouts.h"

#include <gtest/gtest.h>

#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

void Apply(ir::Program& program) { ApplyLayouts(program, DefaultTarget()); }

TEST(ApplyLayouts, TransposesWhereLayoutsMeet) {
  EXPECT_EQ(After(Apply, R"(program framed
    %x = input shape=1,2,4,4 quant=1,0
    %out = max_pool %x shape=1,2,2,2 quant=1,0 size=2 stride=2 frame=0,2,3,1
    output %out channels_last)"),
            Text(R"(program laid_out
    %x = input shape=1,2,4,4 quant=1,0
    %image = transpose %x shape=1,4,4,2 quant=1,0 axes=0,2,3,1
    %out = max_pool %image shape=1,2,2,2 quant=1,0 size=2 stride=2
    output %out channels_last)"));
}

TEST(ApplyLayouts, DropsATransposeThatMovesNothing) {
  EXPECT_EQ(After(Apply, R"(program framed
    %x = input shape=1,2,4,3 quant=1,0 channels_last
    %moved = transpose %x shape=1,4,3,2 quant=1,0 axes=0,2,3,1 frame=0,2,3,1
    %out = abs %moved shape=1,4,3,2 quant=1,0 frame=0,1,2,3
    output %out)"),
            Text(R"(program laid_out
    %x = input shape=1,4,3,2 quant=1,0 channels_last
    %out = abs %x shape=1,4,3,2 quant=1,0
    output %out)"));
}

}  // namespace
}  // namespace nforge::core
