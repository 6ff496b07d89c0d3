#ifndef NFORGE_CORE_QUANTIZE_RANGES_H_
#define NFORGE_CORE_QUANTIZE_RANGES_H_

#include <vector>

#include "core/ir/program.h"

namespace nforge {

// For each tensor, an interval that holds all its values, given the quantized tensors and constants
// that it is computed from.
std::vector<ir::Interval> ComputeRanges(const ir::Program& program);

}  // namespace nforge

#endif  // NFORGE_CORE_QUANTIZE_RANGES_H_
