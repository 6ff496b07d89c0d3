#ifndef NFORGE_CORE_TARGET_CHIPS_H_
#define NFORGE_CORE_TARGET_CHIPS_H_

#include "core/target/target.h"

namespace nforge::core {

// Each is in the file of its name.
extern const Target kImxRt700;
Target McxN(std::string_view name, int64_t sram_bytes);
Target NeutronS(std::string_view name);

}  // namespace nforge::core

#endif  // NFORGE_CORE_TARGET_CHIPS_H_
