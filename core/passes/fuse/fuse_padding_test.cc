#include <gtest/gtest.h>

#include "core/passes/fuse/fuse.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(FusePadding, TurnsZerosIntoSamePadding) {
  EXPECT_EQ(After(FusePadding, R"(program quantized
    %x = input shape=1,1,4,4 quant=1,0
    %padded = pad %x shape=1,1,6,6 quant=1,0 offsets=0,0,1,1
    %w = constant shape=1,1,3,3 type=int8 scales=1 values=1
    %out = conv %padded shape=1,1,4,4 quant=1,0 size=3 weights=%w
    output %out)"),
            Text(R"(program quantized
    %x = input shape=1,1,4,4 quant=1,0
    %w = constant shape=1,1,3,3 type=int8 scales=1 values=1
    %out = conv %x shape=1,1,4,4 quant=1,0 size=3 same weights=%w
    output %out)"));
}

TEST(FusePadding, LeavesAPadThatSameWouldPutOnTheOtherSide) {
  constexpr std::string_view kProgram = R"(program quantized
    %x = input shape=1,1,4,4 quant=1,0
    %padded = pad %x shape=1,1,6,6 quant=1,0 offsets=0,0,1,1
    %w = constant shape=1,1,3,3 type=int8 scales=1 values=1
    %out = conv %padded shape=1,1,2,2 quant=1,0 size=3 stride=2 weights=%w
    output %out)";
  EXPECT_EQ(After(FusePadding, kProgram), Text(kProgram));
}

}  // namespace
}  // namespace nforge::core
