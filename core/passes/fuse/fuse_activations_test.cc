#include <gtest/gtest.h>

#include "core/passes/fuse/fuse.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(FuseActivations, FoldsAReluAndForgetsTheValueBeforeIt) {
  EXPECT_EQ(After(FuseActivations, R"(program quantized
    %x = input shape=4 quant=0.1,0
    %sum = add %x %x shape=4 quant=0.1,0
    %out = clamp %sum shape=4 quant=0.1,0 bounds=0,6
    output %out
    label %sum node=1
    label %out node=2)"),
            Text(R"(program quantized
    %x = input shape=4 quant=0.1,0
    %out = add %x %x shape=4 quant=0.1,0 bounds=0,6
    output %out
    label %out node=2)"));
}

TEST(FuseActivations, DropsAClampThatQuantizationDoes) {
  EXPECT_EQ(After(FuseActivations, R"(program quantized
    %x = input shape=4 quant=0.1,0
    %y = exp %x shape=4 quant=0.1,-128
    %out = clamp %y shape=4 quant=0.1,-128 bounds=0,inf
    output %out)"),
            Text(R"(program quantized
    %x = input shape=4 quant=0.1,0
    %out = exp %x shape=4 quant=0.1,-128
    output %out)"));
}

TEST(FuseActivations, LeavesAValueThatHasAnotherReader) {
  constexpr std::string_view kProgram = R"(program quantized
    %x = input shape=4 quant=0.1,0
    %sum = add %x %x shape=4 quant=0.1,0
    %out = clamp %sum shape=4 quant=0.1,0 bounds=0,6
    output %out
    output %sum)";
  EXPECT_EQ(After(FuseActivations, kProgram), Text(kProgram));
}

}  // namespace
}  // namespace nforge::core
