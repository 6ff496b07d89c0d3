#ifndef NFORGE_CORE_FRONTEND_ONNX_ATTRIBUTES_H_
#define NFORGE_CORE_FRONTEND_ONNX_ATTRIBUTES_H_

#include "core/frontend/onnx/source_node.h"

namespace nforge::core::onnx {

// Throws Refusal if the node is of a domain, or has an attribute or a value of one, that its
// translation would overlook.
void CheckAttributes(const NodeProto& node);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_ATTRIBUTES_H_
