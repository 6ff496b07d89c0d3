#include "core/target/chips.h"

namespace nforge::core {

Target NeutronS(std::string_view name) {
  Target chip = kImxRt700;
  chip.name = name;
  chip.family = NpuFamily::kNeutronS;
  chip.runs_executorch = false;
  chip.assumptions =
      "NXP has published neither this chip's operators nor their limits. Those of the imxrt700 are "
      "assumed. NXP's converter has the last word.";
  chip.clock_hz = 0;
  chip.lanes = 0;
  // It works in the application processor's memory.
  chip.sram_bytes = 0;
  chip.reads_flash = true;
  // They were found on another NPU.
  chip.defects = {};
  return chip;
}

}  // namespace nforge::core
