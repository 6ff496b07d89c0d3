#include "core/passes/fuse/fuse.h"

namespace nforge::core {

void MergeReshapes(ir::Program& program) {
  const std::vector<int> producers = program.Producers();
  for (ir::Op& op : program.ops) {
    if (op.kind != ir::OpKind::kReshape || producers[op.inputs[0]] < 0) continue;
    const ir::Op& before = program.ops[producers[op.inputs[0]]];
    if (before.kind == ir::OpKind::kReshape) op.inputs = before.inputs;
  }
  program.RemoveUnusedOps();
}

}  // namespace nforge::core
