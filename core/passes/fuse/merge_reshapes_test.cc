#include <gtest/gtest.h>

#include "core/passes/fuse/fuse.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(MergeReshapes, ReadsTheStartOfAChain) {
  EXPECT_EQ(After(MergeReshapes, R"(program quantized
    %x = input shape=2,6 quant=1,0
    %a = reshape %x shape=3,4 quant=1,0
    %b = reshape %a shape=4,3 quant=1,0
    %c = reshape %b shape=12 quant=1,0
    output %c)"),
            Text(R"(program quantized
    %x = input shape=2,6 quant=1,0
    %c = reshape %x shape=12 quant=1,0
    output %c)"));
}

}  // namespace
}  // namespace nforge::core
