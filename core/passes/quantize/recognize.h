#ifndef NFORGE_CORE_PASSES_QUANTIZE_RECOGNIZE_H_
#define NFORGE_CORE_PASSES_QUANTIZE_RECOGNIZE_H_

#include <optional>

#include "core/ir/program.h"

namespace nforge::core {

// Exporters and authors spell out norms, masks and functions such as GELU. Rounding each of their
// parts would lose far more than rounding the whole, so this puts them together again. Nothing if
// the sketch has none. The parts stay, without readers.
std::optional<ir::Program> RecognizeComposites(const ir::Program& sketch);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_RECOGNIZE_H_
