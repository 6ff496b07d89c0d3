#include <gtest/gtest.h>

#include "core/passes/expand/expand.h"
#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

TEST(FitMicroKernels, JoinsAtMostTenAtATime) {
  EXPECT_EQ(After(FitMicroKernels, R"(program laid_out
    %x = input shape=1 quant=0.5,0
    %out = concat %x %x %x %x %x %x %x %x %x %x %x shape=11 quant=0.5,0 axes=0
    output %out)"),
            Text(R"(program laid_out
    %x = input shape=1 quant=0.5,0
    %ten = concat %x %x %x %x %x %x %x %x %x %x shape=10 quant=0.5,0 axes=0
    %out = concat %ten %x shape=11 quant=0.5,0 axes=0
    output %out)"));
}

TEST(FitMicroKernels, LeavesWhatTheSourceHadAlready) {
  constexpr std::string_view kProgram = R"(program laid_out
    %x = input shape=4 quant=0.5,0
    %out = exp %x shape=4 quant=0.5,0 verbatim
    output %out)";
  EXPECT_EQ(After(FitMicroKernels, kProgram), Text(kProgram));
}

}  // namespace
}  // namespace nforge::core
