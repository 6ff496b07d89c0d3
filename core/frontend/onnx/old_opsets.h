#ifndef NFORGE_CORE_FRONTEND_ONNX_OLD_OPSETS_H_
#define NFORGE_CORE_FRONTEND_ONNX_OLD_OPSETS_H_

#include <string_view>

#include "core/frontend/onnx/model_file.h"

namespace nforge::core::onnx {

inline constexpr int kOldestOpset = 7;

// Two meanings that opset 13 cannot spell: a softmax over all axes from one on, and a nearest_mode
// that rounds down where a tensor grows, and up where it shrinks.
inline constexpr std::string_view kFirstAxis = "first_axis";
inline constexpr std::string_view kAsUpsample = "simple";

// Spells the nodes of a model from before opset 13 as that opset has them. Most changes since
// have turned an attribute into an input.
void UpgradeOpset(ModelProto& model);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_OLD_OPSETS_H_
