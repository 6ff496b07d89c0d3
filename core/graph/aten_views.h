#ifndef NFORGE_CORE_GRAPH_ATEN_VIEWS_H_
#define NFORGE_CORE_GRAPH_ATEN_VIEWS_H_

#include <string_view>

#include "core/graph/graph.h"

namespace nforge {

// Whether an operator's result may share its first operand's memory. Only ATen graphs have these;
// the Edge dialect has a copying form of each.
bool IsAtenView(std::string_view op);

// In an ATen graph, a dim order may be only a view's strides. This keeps channels-last where it
// comes from an input, and makes every other tensor contiguous, as the Edge dialect would have it.
void DropViewStrides(Graph& graph);

}  // namespace nforge

#endif  // NFORGE_CORE_GRAPH_ATEN_VIEWS_H_
