#ifndef NFORGE_CORE_BASE_STATUS_MACROS_H_
#define NFORGE_CORE_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define NFORGE_RETURN_IF_ERROR(expression)                                                    \
  do {                                                                                        \
    if (absl::Status nforge_status = (expression); !nforge_status.ok()) return nforge_status; \
  } while (false)

#define NFORGE_CONCAT_INNER(a, b) a##b
#define NFORGE_CONCAT(a, b) NFORGE_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define NFORGE_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                     \
  if (!result.ok()) return std::move(result).status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define NFORGE_ASSIGN_OR_RETURN(target, expression) \
  NFORGE_ASSIGN_OR_RETURN_INNER(NFORGE_CONCAT(nforge_result_, __LINE__), target, expression)

#endif  // NFORGE_CORE_BASE_STATUS_MACROS_H_
