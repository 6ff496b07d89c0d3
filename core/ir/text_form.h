#ifndef NFORGE_CORE_IR_TEXT_FORM_H_
#define NFORGE_CORE_IR_TEXT_FORM_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/program.h"

namespace nforge::core::ir {

// All of a program as text, for dumps and tests.
//
//   program quantized
//   %0 = input shape=2,3 quant=0.5,0
//   %1 = clamp %0 shape=2,3 quant=0.5,0 bounds=0,6
//   output %1
//
// The first line has the phase. A tensor's name is any word after "%", and "#" starts a comment.
// Lists have commas and no spaces, and an attribute that has its default is left out. For `values`,
// `scales`, `zero_points`, `bias` and a window's pairs, one number stands for all.
//
//   %x = input       shape, quant (the scale and the zero point), node, channels_last
//   %w = constant    shape, type, values as stored; scales, zero_points and their axis; rounded
//   %y = KIND %x...  shape, quant, node, the fields of Op, and a function's table of 256 values
//   output %y        node, channels_last
//   label %y         node, layout
//
// Tensors are numbered as they appear, and those that nothing uses are left out.
std::string ToText(const Program& program);

// INVALID_ARGUMENT names the line. Whether the program makes sense is for Verify to say.
absl::StatusOr<Program> ParseProgram(std::string_view text);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_TEXT_FORM_H_
