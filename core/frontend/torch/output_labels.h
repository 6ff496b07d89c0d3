#ifndef NFORGE_CORE_FRONTEND_TORCH_OUTPUT_LABELS_H_
#define NFORGE_CORE_FRONTEND_TORCH_OUTPUT_LABELS_H_

#include <string>
#include <vector>

#include "core/frontend/torch/json.h"

namespace nforge::core::pt2 {

// A name for each value that the model returns, None included: "output" for a lone tensor,
// "output_1" in a tuple, "boxes" in a dict, and "aux.0" further in. Empty if the archive does not
// say. The Python package's output_labels() gives the same names.
std::vector<std::string> ReadOutputLabels(const Json& module);

}  // namespace nforge::core::pt2

#endif  // NFORGE_CORE_FRONTEND_TORCH_OUTPUT_LABELS_H_
