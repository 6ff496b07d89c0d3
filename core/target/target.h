#ifndef NFORGE_CORE_TARGET_TARGET_H_
#define NFORGE_CORE_TARGET_TARGET_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/shape.h"
#include "core/ir/program.h"

namespace nforge::core {

// As much of an operator as tells whether the converter has trouble with it. Images are
// channels-last.
struct LayerForm {
  // Of an operator in a program that is laid out.
  static LayerForm Of(const ir::Program& model, const ir::Op& op);

  ir::OpKind kind = ir::OpKind::kReshape;
  // Without a filter's weights and bias.
  absl::InlinedVector<Shape, 2> inputs;
  Shape output;
  ir::Window window;
  bool has_scale_for_each_channel = false;
};

// A form of operator that NXP's converter gets wrong, or is not known to take.
struct Defect {
  // Of the warning. Part of the public interface.
  std::string_view code;
  // To follow the words "NXP's converter".
  std::string_view description;
  bool (*matches)(const LayerForm&);

  // The converter gets such a form only if rewrites are off. One that is merely unattested is
  // compiled with a warning.
  bool is_known_to_fail() const { return code.starts_with("defect_"); }
};

enum class NpuFamily : uint8_t {
  kNone,
  // In microcontrollers.
  kNeutronC,
  // In application processors.
  kNeutronS,
};

// On TFLite Micro: the axes of a TRANSPOSE, and the inputs of a CONCATENATION.
inline constexpr int kMaxMicroRank = 5;
inline constexpr size_t kMaxMicroJoined = 10;

// One chip: what NXP's converter is known to take for it, and its memory.
struct Target {
  std::string_view name;
  // Without an NPU, the rest is not used.
  NpuFamily family = NpuFamily::kNone;
  // Otherwise a model is deployed as one .tflite file.
  bool runs_executorch = false;
  // What is not public and was assumed, as sentences for the user. Empty if NXP's sources give all.
  std::string_view assumptions;
  ir::OpKinds operators;

  // Kernel, stride and dilation of a convolution or pool.
  int64_t max_window = 0;
  // Height x width x channels of a filter, with the channels rounded up to `macs_per_pipe`.
  int64_t max_filter_volume = 0;
  int64_t macs_per_pipe = 1;
  int64_t max_transposed_stride = 0;
  // A resize scales by a power of two up to this.
  int64_t max_resize_scale = 0;
  int64_t max_softmax_channels = 0;
  int64_t max_softmax_positions = 0;
  int64_t max_softmax_elements = 0;
  // Of a tensor, and of a TRANSPOSE.
  int64_t max_rank = 0;
  int64_t max_transpose_rank = 0;
  int64_t max_elements = 0;

  // How far the compiler's rewrites go: the convolutions that one with groups is split into, the
  // pools along each axis that an irregular one is, and the channels of a requantization.
  int64_t max_groups = 0;
  int64_t max_window_runs = 0;
  int64_t max_requantized_channels = 0;

  // The NPU has `lanes` pipes of as many multipliers, and shares its clock with the CPU. These and
  // the SRAM are 0 if they are not known.
  double clock_hz = 0;
  int64_t lanes = 0;
  int64_t sram_bytes = 0;
  // If not, the payloads must be in SRAM, or fetch their constants.
  bool reads_flash = false;
  // A PAD of the rows and columns before a window then needs no scratch.
  bool fuses_pads = false;

  // The first that matches an operator is reported.
  std::span<const Defect> defects;

  bool has_npu() const { return family != NpuFamily::kNone; }
  int64_t FilterVolume(int64_t height, int64_t width, int64_t channels) const {
    return NumElements({height, width, CeilDiv(channels, macs_per_pipe), macs_per_pipe});
  }
  // Null if none matches.
  const Defect* FindDefect(const LayerForm& form) const;
  // The same, for the defects that are known to fail.
  const Defect* FindFailure(const LayerForm& form) const;
};

// How much scratch memory a partition should take at most.
struct ScratchGoal {
  // 0 for no goal.
  int64_t bytes = 0;
  // Reshapes and pads are copies, as on TFLite Micro.
  bool counts_views = false;

  // Between a function's two convolutions there is a byte for each ramp and element. Above this,
  // the elements go through them in parts.
  int64_t ramp_bytes() const {
    constexpr int64_t kUsual = 128 << 10;
    return bytes == 0 ? kUsual : std::clamp<int64_t>(bytes / 8, 256, kUsual);
  }
  // What a kFunction with so many elements needs besides its operand and its result.
  int64_t BytesInside(const ir::Op& function, int64_t elements) const {
    return std::min(elements * static_cast<int64_t>(function.value), ramp_bytes()) * 9 / 8;
  }
};

// The default is the first.
std::span<const Target* const> Targets();
inline const Target& DefaultTarget() { return *Targets().front(); }
const Target* FindTarget(std::string_view name);

// What LiteRT's 8-bit kernels take, for the CPU's part of a whole model. No request can name it.
const Target& LiteRtKernels();

// Also for the converter's targets that have no table here.
NpuFamily FamilyOf(std::string_view name);

}  // namespace nforge::core

#endif  // NFORGE_CORE_TARGET_TARGET_H_
