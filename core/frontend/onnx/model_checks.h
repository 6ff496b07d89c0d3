#ifndef NFORGE_CORE_FRONTEND_ONNX_MODEL_CHECKS_H_
#define NFORGE_CORE_FRONTEND_ONNX_MODEL_CHECKS_H_

#include "core/base/shape.h"
#include "core/frontend/onnx/onnx.pb.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::onnx {

// Each throws Refusal, with advice.

// Its opset is one that the importer knows, and its activations have fixed scales.
void CheckCompilable(const ModelProto& model, bool takes_float);

// With the sizes that the model leaves open filled in.
Shape InputShape(const ValueInfoProto& input, const neutron::v1::CompileOptions& options);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_MODEL_CHECKS_H_
