#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_

#include "core/litert/document.h"

namespace nforge::core::whole {

struct CpuWork {
  const litert::Document::Operator& op;
  // Of its first result.
  std::string_view name;
  double instructions = 0;
};

// About how many instructions a Cortex-M33 takes for each operator that is no NeutronGraph, with
// NXP's build of TFLite Micro. A loop's body counts once.
std::vector<CpuWork> CountInstructions(const litert::Document& document);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_CPU_TIME_H_
