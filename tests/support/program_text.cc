#include "tests/support/program_text.h"

#include <gtest/gtest.h>

#include "core/ir/text_form.h"
#include "core/ir/verify.h"

namespace nforge::core {

ir::Program Parsed(std::string_view text) {
  absl::StatusOr<ir::Program> program = ir::ParseProgram(text);
  const absl::Status status = program.ok() ? ir::Verify(*program) : program.status();
  EXPECT_TRUE(status.ok()) << status << " in\n" << text;
  return status.ok() ? *std::move(program) : ir::Program();
}

std::string After(absl::FunctionRef<void(ir::Program&)> pass, std::string_view text) {
  ir::Program program = Parsed(text);
  pass(program);
  EXPECT_EQ(ir::Verify(program), absl::OkStatus());
  return ToText(program);
}

std::string Text(std::string_view text) { return ToText(Parsed(text)); }

}  // namespace nforge::core
