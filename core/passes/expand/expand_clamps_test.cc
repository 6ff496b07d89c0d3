#include <gtest/gtest.h>

#include "core/passes/expand/expand.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(ExpandClamps, SpellsOutBoundsThatHaveNoOperator) {
  EXPECT_EQ(After(ExpandClamps, R"(program quantized
    %x = input shape=4 quant=0.5,0
    %out = clamp %x shape=4 quant=0.5,0 bounds=-2,3
    output %out)"),
            Text(R"(program quantized
    %x = input shape=4 quant=0.5,0
    %lo = constant shape=1 type=int8 scales=0.5 values=-4
    %raised = maximum %x %lo shape=4 quant=0.5,0
    %hi = constant shape=1 type=int8 scales=0.5 values=6
    %out = minimum %raised %hi shape=4 quant=0.5,0
    output %out)"));
}

TEST(ExpandClamps, LeavesARelu6) {
  constexpr std::string_view kProgram = R"(program quantized
    %x = input shape=4 quant=0.5,0
    %out = clamp %x shape=4 quant=0.5,0 bounds=0,6
    output %out)";
  EXPECT_EQ(After(ExpandClamps, kProgram), Text(kProgram));
}

}  // namespace
}  // namespace nforge::core
