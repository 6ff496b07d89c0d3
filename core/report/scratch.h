#ifndef NFORGE_CORE_REPORT_SCRATCH_H_
#define NFORGE_CORE_REPORT_SCRATCH_H_

#include <cstdint>
#include <vector>

#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core {

// For each operator, the bytes of the activations that are alive while it runs. A reshape or an
// identity slice shares its input's bytes, and so does a pad that the converter fuses into the
// convolutions and pools after it. The largest figure estimates the converter's scratch
// memory.
std::vector<int64_t> LiveBytes(const ir::Program& model, const Target& target);

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_SCRATCH_H_
