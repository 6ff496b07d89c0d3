#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_

#include <string>
#include <vector>

#include "core/litert/document.h"

namespace nforge::core::whole {

// What a firmware needs to run a model on TFLite Micro.
struct MicroNeeds {
  // Sorted, and each once.
  std::vector<std::string> operators;
  // Those that have no kernel, as "GELU", or "EXP of int8" if they have one for other types.
  std::vector<std::string> missing_kernels;
  // The head of the arena, as the greedy planner lays out the first subgraph's tensors.
  int64_t arena_bytes = 0;
  int variables = 0;
};

MicroNeeds FindMicroNeeds(const litert::Document& document);

// C++ source that defines ModelOpResolver and RegisterModelOperators.
std::string WriteOpResolver(const MicroNeeds& needs);

// C source that defines `model_tflite`, an aligned array with the file's bytes, and the sizes.
std::string WriteCHeader(std::string_view file, const MicroNeeds& needs, bool must_be_in_sram);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_
