#ifndef NFORGE_CORE_FRONTEND_ONNX_MODEL_FILE_H_
#define NFORGE_CORE_FRONTEND_ONNX_MODEL_FILE_H_

#include <string_view>

#include "core/frontend/onnx/onnx.pb.h"

namespace nforge::core::onnx {

// The result points into the file. Throws Refusal if the file is damaged.
ModelProto& ParseModel(std::string_view file, google::protobuf::Arena& arena);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_MODEL_FILE_H_
