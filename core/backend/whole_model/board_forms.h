#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_BOARD_FORMS_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_BOARD_FORMS_H_

#include <set>
#include <string>

#include "core/litert/document.h"

namespace nforge::core::whole {

// Rewrites the operators that NXP's build of TFLite Micro gets wrong without an error, or lacks, as
// others with the same results. That includes the NPU's, because the converter may leave any of
// them. Tensors keep their indices. It returns the names of those operators, and throws Refusal
// for a damaged one.
std::set<std::string> FitBoardKernels(litert::Document& document);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_BOARD_FORMS_H_
