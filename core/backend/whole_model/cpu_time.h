#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_

#include "core/litert/document.h"

namespace nforge::core::whole {

// About how many instructions a Cortex-M33 takes for the operators that are no NeutronGraph, with
// NXP's build of TFLite Micro. A loop's body counts once.
double CountInstructions(const litert::Document& document);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_
