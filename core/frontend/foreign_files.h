#ifndef NFORGE_CORE_FRONTEND_FOREIGN_FILES_H_
#define NFORGE_CORE_FRONTEND_FOREIGN_FILES_H_

#include <string_view>

#include "absl/status/status.h"

namespace nforge::core {

// INVALID_ARGUMENT, with what to do instead, for the files that people mistake for an export.
absl::Status RefuseForeignFile(std::string_view bytes);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_FOREIGN_FILES_H_
