#include <gtest/gtest.h>

#include "core/passes/expand/expand.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

void Expand(ir::Program& model) { ExpandRequantization(model, DefaultTarget()); }

TEST(ExpandRequantization, BecomesADepthwiseConvolution) {
  EXPECT_EQ(After(Expand, R"(program laid_out
    %x = input shape=3,2 quant=0.5,0
    %out = requantize %x shape=3,2 quant=0.25,1
    output %out)"),
            Text(R"(program laid_out
    %x = input shape=3,2 quant=0.5,0
    %image = reshape %x shape=1,3,1,2 quant=0.5,0
    %ones = constant shape=1,1,1,2 type=int8 scales=0.015625 values=64
    %zeros = constant shape=2 type=int32 scales=0.0078125 values=0
    %w = constant shape=2,1,1,1 type=int8 scales=0.015625 values=64
    %y = depthwise_conv %image %ones %zeros shape=1,3,1,2 quant=0.25,1 weights=%w
    %out = reshape %y shape=3,2 quant=0.25,1
    output %out)"));
}

}  // namespace
}  // namespace nforge::core
