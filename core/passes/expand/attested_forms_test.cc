#include <gtest/gtest.h>

#include "core/passes/expand/expand.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

void Convolve(ir::Program& model) { ConvolveFullyConnected(model, DefaultTarget()); }

TEST(ConvolveFullyConnected, TakesOneWithAScaleForEachChannel) {
  EXPECT_EQ(After(Convolve, R"(program laid_out
    %x = input shape=5,3 quant=1,0
    %w = constant shape=2,3 type=int8 axis=0 scales=1,2 values=1
    %b = constant shape=2 type=int32 axis=0 scales=1,2 values=0
    %out = fully_connected %x %w %b shape=5,2 quant=4,0 weights=%w
    output %out)"),
            Text(R"(program laid_out
    %x = input shape=5,3 quant=1,0
    %image = reshape %x shape=1,1,5,3 quant=1,0
    %kernel = constant shape=2,1,1,3 type=int8 axis=0 scales=1,2 values=1
    %b = constant shape=2 type=int32 axis=0 scales=1,2 values=0
    %w = constant shape=2,3 type=int8 axis=0 scales=1,2 values=1
    %y = conv %image %kernel %b shape=1,1,5,2 quant=4,0 weights=%w
    %out = reshape %y shape=5,2 quant=4,0
    output %out)"));
}

TEST(RemoveDepthMultipliers, CopiesTheChannels) {
  EXPECT_EQ(After(RemoveDepthMultipliers, R"(program laid_out
    %x = input shape=1,1,3,2 quant=1,0
    %kernel = constant shape=1,1,1,4 type=int8 scales=1 values=1
    %b = constant shape=4 type=int32 scales=1 values=0
    %w = constant shape=4,1,1,1 type=int8 scales=1 values=1
    %out = depthwise_conv %x %kernel %b shape=1,1,3,4 quant=1,0 weights=%w
    output %out)"),
            Text(R"(program laid_out
    %x = input shape=1,1,3,2 quant=1,0
    %column = reshape %x shape=1,1,6,1 quant=1,0
    %twice = concat %column %column shape=1,1,6,2 quant=1,0 axes=3
    %copies = reshape %twice shape=1,1,3,4 quant=1,0
    %kernel = constant shape=1,1,1,4 type=int8 scales=1 values=1
    %b = constant shape=4 type=int32 scales=1 values=0
    %w = constant shape=4,1,1,1 type=int8 scales=1 values=1
    %out = depthwise_conv %copies %kernel %b shape=1,1,3,4 quant=1,0 weights=%w
    output %out)"));
}

}  // namespace
}  // namespace nforge::core
