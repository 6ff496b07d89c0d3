#ifndef NFORGE_CORE_PASSES_LAYOUT_FLOOD_H_
#define NFORGE_CORE_PASSES_LAYOUT_FLOOD_H_

#include "core/passes/layout/sites.h"

namespace nforge::core {

struct FloodOrder {
  // The preferred kind of layout spreads as far as it can before the other one starts.
  bool kind_before_size = false;
  // The preferred kind is any but the contiguous one.
  bool prefer_permuted = false;
};

// Gives every site a frame. Layouts spread from the sites that have no choice, over the largest
// tensors first, so that different ones meet at small tensors.
Frames Flood(const Sites& sites, FloodOrder order);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LAYOUT_FLOOD_H_
