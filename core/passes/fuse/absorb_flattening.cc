#include "core/passes/fuse/fuse.h"

namespace nforge::core {

void AbsorbFlattening(ir::Program& program) {
  const std::vector<int> producers = program.Producers();
  for (ir::Op& op : program.ops) {
    if (op.kind != ir::OpKind::kFullyConnected || producers[op.inputs[0]] < 0) continue;
    const ir::Op& reshape = program.ops[producers[op.inputs[0]]];
    if (reshape.kind != ir::OpKind::kReshape) continue;
    const Shape& source = program.shape(reshape.inputs[0]);
    const Shape& weights = op.filter->weights.shape();
    int first = Rank(source) - 1;
    while (first > 0 && Product(source, first, Rank(source)) < weights[1]) --first;
    if (first == Rank(source) - 1 || Product(source, first, Rank(source)) != weights[1]) continue;
    Shape unflattened = {weights[0]};
    unflattened.insert(unflattened.end(), source.begin() + first, source.end());
    op.inputs = reshape.inputs;
    op.filter = std::make_shared<const ir::Filter>(
        ir::Filter{op.filter->weights.Reshaped(unflattened), op.filter->bias});
  }
  program.RemoveUnusedOps();
}

}  // namespace nforge::core
