#include "core/passes/fuse/fuse.h"

namespace nforge::core {

void FusePadding(ir::Program& program) {
  using enum ir::OpKind;
  const std::vector<int> producers = program.Producers();
  for (ir::Op& op : program.ops) {
    if ((op.kind != kConv && op.kind != kDepthwiseConv) || op.window.same ||
        producers[op.inputs[0]] < 0)
      continue;
    const ir::Op& pad = program.ops[producers[op.inputs[0]]];
    if (pad.kind != kPad || pad.value != 0) continue;
    const Shape& in = program.shape(pad.inputs[0]);
    const Shape& padded = program.shape(pad.output);
    const Shape& out = program.shape(op.output);
    if (in[0] == padded[0] && in[1] == padded[1] &&
        op.window.SameGives(0, in[2], pad.offsets[2], out[2]) &&
        op.window.SameGives(1, in[3], pad.offsets[3], out[3])) {
      op.inputs = pad.inputs;
      op.window.same = true;
    }
  }
  program.RemoveUnusedOps();
}

}  // namespace nforge::core
