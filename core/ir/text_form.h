#ifndef NFORGE_CORE_IR_TEXT_FORM_H_
#define NFORGE_CORE_IR_TEXT_FORM_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/program.h"

namespace nforge::core::ir {

// All of a program as text, for dumps and tests. docs/architecture.md has the grammar.
//
//   program quantized
//   %0 = input shape=2,3 quant=0.5,0
//   %1 = clamp %0 shape=2,3 quant=0.5,0 bounds=0,6
//   output %1
//
// Tensors are numbered as they appear, and those that nothing uses are left out.
std::string ToText(const Program& program);

// INVALID_ARGUMENT names the line. Whether the program makes sense is for Verify to say.
absl::StatusOr<Program> ParseProgram(std::string_view text);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_TEXT_FORM_H_
