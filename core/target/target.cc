#include "core/target/target.h"

#include <algorithm>

namespace nforge::core {
namespace {

constexpr Target kTargets[] = {{
                                   .name = "imxrt700",
                                   .has_npu = true,
                                   .max_window = 4096,
                                   .max_filter_volume = 65535,
                                   .macs_per_pipe = 8,
                                   .max_transposed_stride = 2,
                                   .max_resize_scale = 8,
                                   .max_softmax_channels = 2040,
                                   .max_softmax_positions = 4096,
                                   .max_softmax_elements = 524288,
                                   .max_rank = 7,
                                   .max_transpose_rank = 6,
                                   .max_elements = (int64_t{1} << 31) - 1,
                                   .macs_per_second = 64 * 324e6,
                                   .sram_bytes = 7680 << 10,
                               },
                               {.name = "cpu", .has_npu = false}};

}  // namespace

std::span<const Target> Targets() { return kTargets; }

const Target* FindTarget(std::string_view name) {
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  return found == std::end(kTargets) ? nullptr : found;
}

}  // namespace nforge::core
