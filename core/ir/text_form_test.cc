#include "core/ir/text_form.h"

#include <gtest/gtest.h>

#include "core/ir/verify.h"

namespace nforge::core::ir {
namespace {

constexpr std::string_view kEverything = R"(program framed
%0 = input shape=1,2,6,6 quant=0.1,-3 node=0 channels_last
%1 = constant shape=2,2,3,1 type=int8 axis=0 scales=0.5,0.25 zero_points=0 rounded values=1,2,3,4,5,6,7,8,9,10,11,-128
%2 = conv %0 shape=1,2,3,3 quant=0.33333334,1 node=4 size=3,1 stride=2,2 dilation=2,1 same bounds=0,inf weights=%1 bias=0.1,-7 gain frame=0,2,3,1
%3 = pad %2 shape=1,2,4,3 quant=0.33333334,1 offsets=0,0,1,0 value=nan frame=0,1,2,3
%4 = resize_bilinear %3 shape=1,2,7,5 quant=0.33333334,1 align_corners verbatim frame=0,2,3,1
%5 = constant shape=1,1,7,5 type=int8 scales=0.33333334 zero_points=1 values=9
%6 = concat %4 %5 shape=1,3,7,5 quant=0.33333334,1 axes=1 frame=0,1,2,3
%7 = constant shape=2 type=int64 values=-1,9007199254740993
output %6 node=9
output %7
label %2 node=5 layout=0,2,3,1
)";

TEST(TextForm, ReadsBackAllThatItWrites) {
  const absl::StatusOr<Program> program = ParseProgram(kEverything);
  ASSERT_TRUE(program.ok()) << program.status();
  EXPECT_EQ(program->ops[0].filter->weights.Reals().back(), -32);
  EXPECT_EQ(program->quant(program->ops[0].output).scale, 1.0F / 3);
  EXPECT_EQ(ToText(*program).substr(0, kEverything.find("%7")),
            kEverything.substr(0, kEverything.find("%7")));
  EXPECT_EQ(ToText(*ParseProgram(ToText(*program))), ToText(*program));
  EXPECT_NE(ToText(*program).find("values=-1,9007199254740993"), std::string::npos);
}

std::string FaultOf(std::string_view phase, std::string_view line) {
  const absl::StatusOr<Program> program =
      ParseProgram("program " + std::string(phase) +
                   "\n%x = input shape=2,3 quant=1,0  # A comment.\n" + std::string(line));
  return std::string((program.ok() ? Verify(*program) : program.status()).message());
}

TEST(TextForm, NamesTheLineAndTheFault) {
  EXPECT_EQ(FaultOf("done", ""), "line 1: it must be 'program' and a phase");
  EXPECT_EQ(FaultOf("sketch", "%y = gelu %x shape=2,3"), "line 3: there is no operator 'gelu'");
  EXPECT_EQ(FaultOf("sketch", "%y = abs %z shape=2,3"), "line 3: '%z' is not defined");
  EXPECT_EQ(FaultOf("sketch", "%x = abs %x shape=2,3"), "line 3: '%x' is defined twice");
  EXPECT_EQ(FaultOf("sketch", "%y = abs %x shape=2,3x"), "line 3: '3x' is no value for shape");
  EXPECT_EQ(FaultOf("sketch", "%y = abs %x shape=2,3 axis=1"), "line 3: it takes no 'axis'");
  EXPECT_EQ(FaultOf("sketch", "%y = constant shape=3 type=int8 values=1,2"),
            "line 3: values needs 3 values");
}

TEST(Verify, HoldsAProgramToItsPhase) {
  const auto fault = [](std::string_view phase, std::string_view line) {
    const std::string text = FaultOf(phase, line);
    return text.substr(text.empty() ? 0 : text.find("-1 ") + 3);
  };
  EXPECT_EQ(fault("sketch", "%y = abs %x shape=2,3"), "");
  EXPECT_EQ(fault("quantized", "%y = abs %x shape=2,3"), "has no parameters");
  EXPECT_EQ(fault("quantized", "%y = reshape %x shape=6 quant=2,0"),
            "must keep its input's quantization");
  EXPECT_EQ(fault("framed", "%y = abs %x shape=2,3 quant=1,0"), "has the wrong frame");
  EXPECT_EQ(fault("quantized", "%y = softmax %x shape=2,3 quant=1,0 axes=0"), "");
  EXPECT_EQ(fault("laid_out", "%y = softmax %x shape=2,3 quant=1,0 axes=0"),
            "has shapes that do not fit");
  EXPECT_EQ(fault("sketch", "%y = add %x shape=2,3"), "has the wrong number of operands");
  EXPECT_EQ(fault("sketch", "%y = mean %x shape=2,1 axes=2"), "has shapes that do not fit");
  EXPECT_EQ(fault("sketch", "%u = undefined shape=1\n%y = abs %u shape=1"),
            "reads a tensor before it is written");
}

}  // namespace
}  // namespace nforge::core::ir
