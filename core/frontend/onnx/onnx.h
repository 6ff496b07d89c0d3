#ifndef NFORGE_CORE_FRONTEND_ONNX_ONNX_H_
#define NFORGE_CORE_FRONTEND_ONNX_ONNX_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/base/shared_bytes.h"
#include "core/frontend/translation/translation.h"
#include "neutron/v1/inspection.pb.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::onnx {

// INVALID_ARGUMENT for a damaged file, a model that is not statically quantized, and an operator
// that has no translation.
absl::StatusOr<Translation> Translate(std::string_view file,
                                      const neutron::v1::CompileOptions& options,
                                      bool takes_float = false);

// The model with its external data inside, in pieces that point into `file` and into what was read.
// Empty if it has none. `read` is given paths that are relative and have no "..".
absl::StatusOr<absl::Cord> WithExternalData(
    std::string_view file,
    absl::FunctionRef<absl::StatusOr<SharedBytes>(const std::string& path)> read);

// Its inputs, its outputs and its operators.
absl::Status Inspect(std::string_view file, neutron::v1::Inspection& out);

}  // namespace nforge::core::onnx

#endif  // NFORGE_CORE_FRONTEND_ONNX_ONNX_H_
