#include "core/passes/pipeline/pipeline.h"

#include <gtest/gtest.h>

#include "tests/support/program_text.h"

namespace nforge::core {
namespace {

constexpr Pass kIdle = {"idle", ir::Phase::kQuantized, [](ir::Program&, const PassSettings&) {}};
constexpr Pass kBreak = {
    "break", ir::Phase::kQuantized,
    [](ir::Program& program, const PassSettings&) { program.tensors[1].shape = {5}; }};

class PipelineTest : public testing::Test {
 protected:
  absl::Status Run(Pipeline& pipeline, const Pass& pass) {
    return pipeline.Run(pass, program_, {DefaultTarget()});
  }

  ir::Program program_ = Parsed(R"(program quantized
    %x = input shape=4 quant=1,0
    %y = abs %x shape=4 quant=1,0 node=7
    output %y)");
};

TEST_F(PipelineTest, NamesThePassThatBrokeTheProgram) {
  Pipeline pipeline({.verify = true});
  EXPECT_EQ(Run(pipeline, kIdle), absl::OkStatus());
  EXPECT_EQ(Run(pipeline, kBreak).message(),
            "after the pass break, the abs for node number 7 has shapes that do not fit");
}

TEST_F(PipelineTest, RefusesAnotherPhase) {
  Pipeline pipeline;
  program_.phase = ir::Phase::kLaidOut;
  EXPECT_EQ(Run(pipeline, kIdle).message(),
            "the pass idle takes the phase quantized, not laid_out");
}

TEST_F(PipelineTest, RunsNothingPastTheDeadline) {
  Pipeline pipeline({.check = [] { return absl::DeadlineExceededError(""); }});
  EXPECT_TRUE(absl::IsDeadlineExceeded(Run(pipeline, kBreak)));
  EXPECT_EQ(program_.shape(1), Shape{4});
}

TEST_F(PipelineTest, DumpsWhatHasChanged) {
  std::string dumped;
  Pipeline pipeline(
      {.dump = [&dumped](std::string_view pass, std::string_view) { (dumped += pass) += " "; }});
  for (const Pass& pass : {kIdle, kIdle, kBreak, kIdle}) ASSERT_TRUE(Run(pipeline, pass).ok());
  EXPECT_EQ(dumped, "idle break ");
}

TEST_F(PipelineTest, AddsUpEachPassesTime) {
  double now = 0;
  Pipeline pipeline({.clock = [&now] { return now; }});
  pipeline.Enter("codegen");
  for (const auto& [pass, seconds] : {std::pair(kIdle, 1), {kBreak, 2}, {kIdle, 4}}) {
    ASSERT_TRUE(Run(pipeline, pass).ok());
    now += seconds;
  }
  const std::vector<PassTime> times = pipeline.TakeTimes();
  ASSERT_EQ(times.size(), 2);
  EXPECT_EQ(std::tie(times[0].stage, times[0].pass, times[0].seconds),
            std::tuple("codegen", "idle", 5));
  EXPECT_EQ(times[1].seconds, 2);
}

}  // namespace
}  // namespace nforge::core
