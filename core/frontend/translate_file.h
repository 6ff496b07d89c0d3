#ifndef NFORGE_CORE_FRONTEND_TRANSLATE_FILE_H_
#define NFORGE_CORE_FRONTEND_TRANSLATE_FILE_H_

#include <optional>

#include "absl/status/statusor.h"
#include "core/frontend/litert/translate.h"

namespace nforge::core {

struct TranslatedFile {
  Translation translation;
  // For a .tflite.
  std::optional<litert::Original> original;
};

// Of a Model's `file`. The result points into it.
absl::StatusOr<TranslatedFile> TranslateFile(const SharedBytes& file,
                                             const neutron::v1::CompileOptions& options,
                                             bool takes_float = false);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TRANSLATE_FILE_H_
