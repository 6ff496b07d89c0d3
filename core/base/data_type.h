#ifndef NFORGE_CORE_BASE_DATA_TYPE_H_
#define NFORGE_CORE_BASE_DATA_TYPE_H_

#include <cstdint>
#include <string_view>

namespace nforge {

// Numbered as neutron.v1.DataType.
enum class DataType : uint8_t {
  kUnspecified,
  kBool,
  kUint8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

std::string_view Name(DataType type);
int ByteSize(DataType type);

inline bool IsFloat(DataType type) { return type >= DataType::kFloat16; }
inline bool IsInteger(DataType type) {
  return type >= DataType::kUint8 && type <= DataType::kInt64;
}
inline bool Is8Bit(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }

// The smallest and largest values of an integer type.
int64_t MinValue(DataType type);
int64_t MaxValue(DataType type);

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_DATA_TYPE_H_
