#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_PTE_WRITE_PROGRAM_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_PTE_WRITE_PROGRAM_H_

#include <string>
#include <string_view>

#include "core/backend/executorch/pte/program.h"

namespace nforge::core::pte {

// The .pte file of a program whose memory is planned. Its one method is "forward". Constants,
// initial states and payloads are segments, each aligned to 16 bytes from the start of the file.
std::string WriteProgram(const Program& program);

// The size of that file, without copying the weights.
int64_t FileSize(const Program& program);

}  // namespace nforge::core::pte

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_PTE_WRITE_PROGRAM_H_
