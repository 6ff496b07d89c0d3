#ifndef NFORGE_CORE_BUILTINS_ARGUMENT_OF_H_
#define NFORGE_CORE_BUILTINS_ARGUMENT_OF_H_

#include <algorithm>
#include <string_view>

#include "core/graph/graph.h"

namespace nforge::core::builtins {

// For a call that no signature has checked. None if it has no such argument.
inline const Value& ArgumentOf(const Node& call, std::string_view name) {
  static constexpr Value kNone;
  const auto found = std::ranges::find(call.arguments, name, &Argument::name);
  return found == call.arguments.end() ? kNone : found->value;
}

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_ARGUMENT_OF_H_
