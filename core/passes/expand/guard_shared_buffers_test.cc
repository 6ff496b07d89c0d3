#include <gtest/gtest.h>

#include "core/passes/expand/expand.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(GuardSharedBuffers, BreaksAChainWhoseMiddleIsReadLater) {
  EXPECT_EQ(After(GuardSharedBuffers, R"(program laid_out
    %x = input shape=4 quant=1,0
    %sum = add %x %x shape=4 quant=1,0
    %view = reshape %sum shape=2,2 quant=1,0
    %out = softmax %view shape=2,2 quant=0.00390625,-128 axes=1
    output %out
    output %sum)"),
            Text(R"(program laid_out
    %x = input shape=4 quant=1,0
    %sum = add %x %x shape=4 quant=1,0
    %view = reshape %sum shape=2,2 quant=1,0
    %copy = slice %view shape=2,2 quant=1,0 offsets=0,0
    %out = softmax %copy shape=2,2 quant=0.00390625,-128 axes=1
    output %out
    output %sum)"));
}

}  // namespace
}  // namespace nforge::core
