#ifndef NFORGE_CORE_BACKEND_LITERT_VERIFY_MODEL_H_
#define NFORGE_CORE_BACKEND_LITERT_VERIFY_MODEL_H_

#include "absl/status/status.h"
#include "core/ir/program.h"
#include "core/target/target.h"

namespace nforge::core::litert {

// The last line of defence before a model is written: ir::Verify, and that the chip has each
// operator as it stands. A failure is a compiler bug.
absl::Status VerifyModel(const ir::Program& model, const Target& target);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_BACKEND_LITERT_VERIFY_MODEL_H_
