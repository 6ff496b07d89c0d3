#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_ARENA_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_ARENA_H_

#include "core/litert/document.h"

namespace nforge::core::whole {

// The name of the metadata that gives tensors fixed places.
inline constexpr std::string_view kOfflinePlan = "OfflineMemoryAllocation";

// The memory that TFLite Micro needs for a model, on a 32-bit board.
struct Arena {
  // Tensors and the reference kernels' scratch, as the runtime's greedy planner lays them out.
  int64_t planned_bytes = 0;
  // With the interpreter's tables and the kernels' data. It is enough for the reference kernels and
  // for NXP's, which are CMSIS-NN's. tests/conformance/check_firmware.py holds it against those.
  int64_t total_bytes = 0;
};

Arena ArenaOf(const litert::Document& document);

// Gives the tensors fixed places, as TFLite Micro's offline plan, if that makes the arena smaller.
// It holds the tensors' numbers, so it is only for a file that goes to the board as it is.
bool AddOfflinePlan(litert::Document& document);

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_ARENA_H_
