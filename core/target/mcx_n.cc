#include "core/target/chips.h"

namespace nforge::core {

Target McxN(std::string_view name, int64_t sram_bytes) {
  using enum ir::OpKind;
  Target chip = kImxRt700;
  chip.name = name;
  chip.runs_executorch = false;
  chip.assumptions =
      "NXP lists this chip's operators, but not their limits. Those of the imxrt700 are assumed, "
      "and "
      "that the NPU reads flash. NXP's converter has the last word.";
  // What is left is the list of MCUXpresso's manual. Its "MAX" could mean either of two.
  chip.operators = chip.operators.Without({kMaximum, kMinimum, kExp, kLog, kRsqrt, kHardSwish,
                                           kResizeBilinear, kMean, kSum, kReduceMax, kReduceMin});
  chip.clock_hz = 150e6;
  chip.lanes = 4;
  chip.sram_bytes = sram_bytes;
  chip.reads_flash = true;
  // They were found on another NPU.
  chip.defects = {};
  return chip;
}

}  // namespace nforge::core
