#include <gtest/gtest.h>

#include "core/passes/fuse/fuse.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(AbsorbFlattening, GivesTheWeightsTheImagesAxes) {
  EXPECT_EQ(After(AbsorbFlattening, R"(program quantized
    %x = input shape=1,2,1,3 quant=1,0
    %flat = reshape %x shape=1,6 quant=1,0
    %w = constant shape=1,6 type=int8 scales=1 values=1,2,3,4,5,6
    %out = fully_connected %flat shape=1,1 quant=1,0 weights=%w
    output %out)"),
            Text(R"(program quantized
    %x = input shape=1,2,1,3 quant=1,0
    %w = constant shape=1,2,1,3 type=int8 scales=1 values=1,2,3,4,5,6
    %out = fully_connected %x shape=1,1 quant=1,0 weights=%w
    output %out)"));
}

}  // namespace
}  // namespace nforge::core
