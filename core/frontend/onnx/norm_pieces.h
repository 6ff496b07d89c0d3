#ifndef NFORGE_CORE_FRONTEND_ONNX_NORM_PIECES_H_
#define NFORGE_CORE_FRONTEND_ONNX_NORM_PIECES_H_

#include "core/frontend/onnx/source_node.h"

namespace nforge::core::onnx {

// Below opset 17 a layer norm is six nodes, and a quantizer rounds some tensors between them that 8
// bits cannot hold. This turns the division of each into a LayerNormalization of the norm's input.
void JoinNormPieces(GraphProto& graph);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_NORM_PIECES_H_
