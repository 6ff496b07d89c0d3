#ifndef NFORGE_CORE_LITERT_ENCODE_OPERATOR_H_
#define NFORGE_CORE_LITERT_ENCODE_OPERATOR_H_

#include <utility>

#include "core/ir/program.h"
#include "core/litert/litert_generated.h"

namespace nforge::core::litert {

Builtin BuiltinOf(const ir::Program& model, const ir::Op& op);

// Adds the constant operands in which LiteRT takes an operator's attributes.
void AddAttributeOperands(ir::Program& model, ir::Op& op);

std::pair<Options, flatbuffers::Offset<void>> EncodeOptions(flatbuffers::FlatBufferBuilder& builder,
                                                            const ir::Program& model,
                                                            const ir::Op& op);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_ENCODE_OPERATOR_H_
