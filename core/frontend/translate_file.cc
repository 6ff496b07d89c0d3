#include "core/frontend/translate_file.h"

#include "core/base/status_macros.h"
#include "core/frontend/model.h"
#include "core/frontend/onnx/onnx.h"

namespace nforge::core {

absl::StatusOr<TranslatedFile> TranslateFile(const SharedBytes& file,
                                             const neutron::v1::CompileOptions& options,
                                             bool takes_float) {
  TranslatedFile result;
  if (IsOnnx(file.view())) {
    NFORGE_ASSIGN_OR_RETURN(result.translation, onnx::Translate(file.view(), options, takes_float));
    return result;
  }
  litert::Original& original = result.original.emplace();
  NFORGE_ASSIGN_OR_RETURN(original.document, litert::ReadDocument(file));
  NFORGE_RETURN_IF_ERROR(litert::CheckCompilable(original.document, takes_float));
  NFORGE_ASSIGN_OR_RETURN(result.translation, litert::Translate(original, options));
  return result;
}

}  // namespace nforge::core
