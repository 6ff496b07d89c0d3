#ifndef NFORGE_CORE_TARGET_TARGET_H_
#define NFORGE_CORE_TARGET_TARGET_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/shape.h"

namespace nforge::core {

// What NXP's converter is known to take for one chip.
struct Target {
  std::string_view name;
  // If false, the rest is not used.
  bool has_npu;
  // Kernel, stride and dilation of a convolution or pool.
  int64_t max_window;
  // Height x width x channels of a filter, with the channels rounded up to `macs_per_pipe`.
  int64_t max_filter_volume;
  int64_t macs_per_pipe;
  int64_t max_transposed_stride;
  // A resize scales by a power of two up to this.
  int64_t max_resize_scale;
  int64_t max_softmax_channels;
  int64_t max_softmax_positions;
  int64_t max_softmax_elements;
  // Of a tensor, and of a TRANSPOSE.
  int max_rank;
  int max_transpose_rank;
  int64_t max_elements;
  // With every multiplier busy in every cycle.
  double macs_per_second;
  int64_t sram_bytes;

  int64_t FilterVolume(int64_t height, int64_t width, int64_t channels) const {
    return NumElements({height, width, CeilDiv(channels, macs_per_pipe), macs_per_pipe});
  }
};

// The default is the first.
std::span<const Target> Targets();
const Target* FindTarget(std::string_view name);

}  // namespace nforge::core

#endif  // NFORGE_CORE_TARGET_TARGET_H_
