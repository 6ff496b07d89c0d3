#ifndef NFORGE_CORE_BUILTINS_MICRO_KERNELS_H_
#define NFORGE_CORE_BUILTINS_MICRO_KERNELS_H_

#include <string>

#include "core/litert/document.h"

namespace nforge::core::builtins {

// What TFLite Micro's reference kernels run. tests/formats/test_micro_kernels.py holds this against
// the runtime itself.

// The call that registers an operator with a MicroMutableOpResolver. Empty if there is none.
std::string Registration(std::string_view op);

// Whether the builtin has a kernel for values of this type. Its indices and sizes are not meant.
bool MicroRuns(litert::Builtin code, litert::TensorType type);

// Empty if the operator runs. Otherwise "GELU", or "EXP of int8" if it runs in another form.
std::string MissingKernel(const litert::Document::Subgraph& graph,
                          const litert::Document::Operator& op);

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_MICRO_KERNELS_H_
