#include "core/base/data_type.h"

#include <array>
#include <limits>

namespace nforge {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"unspecified", 0},
    {"bool", 1},
    {"uint8", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
});

}  // namespace

std::string_view Name(DataType type) { return kTraits[static_cast<int>(type)].name; }
int ByteSize(DataType type) { return kTraits[static_cast<int>(type)].bytes; }

int64_t MinValue(DataType type) { return type == DataType::kUint8 ? 0 : -MaxValue(type) - 1; }

int64_t MaxValue(DataType type) {
  if (type == DataType::kUint8) return 255;
  return std::numeric_limits<int64_t>::max() >> (64 - 8 * ByteSize(type));
}

}  // namespace nforge
