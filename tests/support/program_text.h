#ifndef TESTS_SUPPORT_PROGRAM_TEXT_H_
#define TESTS_SUPPORT_PROGRAM_TEXT_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "core/ir/program.h"

namespace nforge::core {

// The test fails unless the text parses and verifies.
ir::Program Parsed(std::string_view text);

// The text of a program after a pass. The test fails unless it still verifies.
std::string After(absl::FunctionRef<void(ir::Program&)> pass, std::string_view text);

// The text as ToText would write it, so that a test may indent, name its tensors, and leave out
// defaults.
std::string Text(std::string_view text);

}  // namespace nforge::core

#endif  // TESTS_SUPPORT_PROGRAM_TEXT_H_
