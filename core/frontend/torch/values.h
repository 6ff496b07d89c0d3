#ifndef NFORGE_CORE_FRONTEND_TORCH_VALUES_H_
#define NFORGE_CORE_FRONTEND_TORCH_VALUES_H_

#include <string_view>

#include "absl/status/status.h"
#include "core/base/shape.h"
#include "core/frontend/torch/json.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core::pt2 {

// The small records of torch.export's schema.

struct TensorMeta {
  neutron::v1::DataType type = neutron::v1::DATA_TYPE_UNSPECIFIED;
  Shape shape;
  Dims strides;
  int64_t offset = 0;
};

absl::StatusOr<TensorMeta> ReadTensorMeta(const Json& json);

// The dim order is that of the strides if they are channels-last, or with `any_order` always.
void WriteType(const TensorMeta& meta, neutron::v1::TensorType& out, bool any_order = false);

absl::Status ReadArgument(const Json& json, neutron::v1::Value& out);

// Whether the Python package's quantizer left this key in the node's custom metadata. That is JSON
// in a string, so the key comes with its quotes and its colon.
bool HasMark(const Json& metadata, std::string_view key);

void ReadOrigin(const Json& metadata, neutron::v1::Origin& out);

}  // namespace nforge::core::pt2

#endif  // NFORGE_CORE_FRONTEND_TORCH_VALUES_H_
