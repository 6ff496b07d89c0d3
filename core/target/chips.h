#ifndef CORE_TARGET_CHIPS_H_
#define CORE_TARGET_CHIPS_H_

#include "core/target/target.h"

namespace nforge::core {

// Each is in the file of its name.
extern const Target kImxRt700;

}  // namespace nforge::core

#endif  // CORE_TARGET_CHIPS_H_
