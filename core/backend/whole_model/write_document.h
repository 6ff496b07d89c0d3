#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_WRITE_DOCUMENT_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_WRITE_DOCUMENT_H_

#include "absl/status/statusor.h"
#include "core/litert/document.h"

namespace nforge::core::whole {

// Equal constants share one buffer. RESOURCE_EXHAUSTED if it is over 2 GiB.
absl::StatusOr<SharedBytes> WriteDocument(const litert::Document& document);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_WRITE_DOCUMENT_H_
