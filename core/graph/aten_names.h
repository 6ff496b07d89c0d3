#ifndef NFORGE_CORE_GRAPH_ATEN_NAMES_H_
#define NFORGE_CORE_GRAPH_ATEN_NAMES_H_

#include <string_view>

#include "core/graph/graph.h"

namespace nforge::core {

// "aten.permute.default" gives "permute". Empty for another namespace.
std::string_view AtenName(std::string_view op);

// Whether an operator's result may share its first operand's memory. Only ATen graphs have these;
// the Edge dialect has a copying form of each.
bool IsAtenView(std::string_view op);
// Whether it is a view only where its operand's strides allow that, as reshape is.
bool MayCopyToReshape(std::string_view op);

// Whether it is a view with the axes in another order.
bool ReordersAxes(std::string_view op);
// Whether it overwrites its first operand, and returns that.
bool IsAtenInPlace(std::string_view op);

// Whether it is a whole RNN, GRU or LSTM.
bool IsRecurrentLayer(std::string_view op);
inline constexpr std::string_view kCalibrationAdvice =
    "Quantize it on some tens of real inputs: save them with numpy.savez('samples.npz', inputs), "
    "and run 'nforge compile MODEL --calibration samples.npz --out out'";

// In an ATen graph, a dim order may be only a view's strides. This keeps channels-last where it
// comes from an input, and makes every other tensor contiguous, as the Edge dialect would have it.
void DropViewStrides(Graph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_ATEN_NAMES_H_
