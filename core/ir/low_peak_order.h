#ifndef NFORGE_CORE_IR_LOW_PEAK_ORDER_H_
#define NFORGE_CORE_IR_LOW_PEAK_ORDER_H_

#include <cstdint>
#include <vector>

#include "core/base/adjacency.h"

namespace nforge::core::ir {

// Steps that each make one buffer, in an order in which they can run. Buffers beyond the steps are
// there from the start.
struct Dataflow {
  int steps = 0;
  std::vector<int64_t> bytes;
  // A step, and a buffer that it reads.
  Adjacency::Edges reads;
  // Buffers that are needed at the end.
  std::vector<int> kept;
};

// An order of the steps in which fewer bytes are alive at the peak. Empty if none is found.
std::vector<int> LowPeakOrder(const Dataflow& given);

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_LOW_PEAK_ORDER_H_
