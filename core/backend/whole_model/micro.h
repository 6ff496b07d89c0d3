#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_

#include <string>
#include <vector>

#include "core/backend/executorch/pte/firmware.h"
#include "core/backend/whole_model/arena.h"
#include "core/litert/document.h"

namespace nforge::core::whole {

// What a firmware needs to run a model on TFLite Micro.
struct MicroNeeds {
  // Sorted, and each once.
  std::vector<std::string> operators;
  // Those that have no kernel, as "GELU", or "EXP of int8" if they have one for other types.
  std::vector<std::string> missing_kernels;
  Arena arena;
  int variables = 0;
  // Operators whose smaller kernel for int8 serves all their uses.
  std::vector<std::string> only_in_int8;
};

MicroNeeds FindMicroNeeds(const litert::Document& document);

// C++ source that defines ModelOpResolver and RegisterModelOperators.
std::string WriteOpResolver(const MicroNeeds& needs, const pte::FirmwareName& name);

// C source that defines `model_tflite`, an aligned array with the file's bytes, and the sizes.
std::string WriteCHeader(std::string_view file, const MicroNeeds& needs, bool must_be_in_sram,
                         const pte::FirmwareName& name);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_MICRO_H_
