#include "core/passes/layout/choose_layouts.h"

#include <gtest/gtest.h>

#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

void InModel(ir::Program& program) { ChooseLayouts(program, /*runtime_converts=*/false); }
void AtRuntime(ir::Program& program) { ChooseLayouts(program, /*runtime_converts=*/true); }

TEST(ChooseLayouts, TransposesTheSmallestTensorOfAChain) {
  EXPECT_EQ(After(InModel, R"(program quantized
    %x = input shape=1,2,4,4 quant=1,0
    %small = slice %x shape=1,2,2,2 quant=1,0 offsets=0,0,0,0
    %pooled = max_pool %small shape=1,2,2,2 quant=1,0
    %out = pad %pooled shape=1,2,4,4 quant=1,0 offsets=0,0,0,0
    output %out)"),
            Text(R"(program framed
    %x = input shape=1,2,4,4 quant=1,0
    %small = slice %x shape=1,2,2,2 quant=1,0 offsets=0,0,0,0 frame=0,1,2,3
    %pooled = max_pool %small shape=1,2,2,2 quant=1,0 frame=0,2,3,1
    %out = pad %pooled shape=1,2,4,4 quant=1,0 offsets=0,0,0,0 frame=0,1,2,3
    output %out)"));
}

TEST(ChooseLayouts, LeavesThePortsToTheRuntime) {
  EXPECT_EQ(After(AtRuntime, R"(program quantized
    %x = input shape=1,2,4,4 quant=1,0
    %a = abs %x shape=1,2,4,4 quant=1,0
    %b = max_pool %a shape=1,2,2,2 quant=1,0 size=2 stride=2
    %out = abs %b shape=1,2,2,2 quant=1,0
    output %out)"),
            Text(R"(program framed
    %x = input shape=1,2,4,4 quant=1,0 channels_last
    %a = abs %x shape=1,2,4,4 quant=1,0 frame=0,2,3,1
    %b = max_pool %a shape=1,2,2,2 quant=1,0 size=2 stride=2 frame=0,2,3,1
    %out = abs %b shape=1,2,2,2 quant=1,0 frame=0,2,3,1
    output %out channels_last)"));
}

}  // namespace
}  // namespace nforge::core
