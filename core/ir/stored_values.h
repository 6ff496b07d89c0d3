#ifndef NFORGE_CORE_IR_STORED_VALUES_H_
#define NFORGE_CORE_IR_STORED_VALUES_H_

#include <cstdint>

#include "core/base/data_type.h"

namespace nforge::core::ir {

// Calls `visit` with a zero of the C++ type that stores `type`. A 16-bit float is its bits.
template <typename Visit>
auto WithStorageOf(DataType type, Visit visit) {
  switch (type) {
    case DataType::kInt8:
      return visit(int8_t{});
    case DataType::kInt16:
      return visit(int16_t{});
    case DataType::kInt32:
      return visit(int32_t{});
    case DataType::kInt64:
      return visit(int64_t{});
    case DataType::kFloat16:
    case DataType::kBfloat16:
      return visit(uint16_t{});
    case DataType::kFloat32:
      return visit(float{});
    case DataType::kFloat64:
      return visit(double{});
    default:
      return visit(uint8_t{});
  }
}

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_STORED_VALUES_H_
