#include <utility>

#include "core/ir/builder.h"
#include "core/passes/expand/expand.h"

namespace nforge::core {

void GuardSharedBuffers(ir::Program& model) {
  using enum ir::OpKind;
  const std::vector<int> uses = model.UseCounts();
  // Whether LiteRT may give a tensor the buffer of an earlier one, and whether it then overlooks
  // that this buffer has other readers.
  std::vector<bool> borrows(model.tensors.size()), endangered(model.tensors.size());
  ir::Builder builder(model);
  for (ir::Op& op : std::exchange(model.ops, {})) {
    const bool works_in_place = Has(op.kind, ir::kInPlace);
    borrows[op.output] = works_in_place || op.kind == kReshape;
    if (const ir::TensorId x = op.inputs[0]; op.kind == kReshape)
      endangered[op.output] = endangered[x] || (borrows[x] && uses[x] > 1);
    for (ir::TensorId& input : op.inputs) {
      if (!works_in_place || !endangered[input] || uses[input] > 1) continue;
      const Shape& shape = model.shape(input);
      builder.set_source(op.source);
      input = builder.Add({.kind = kSlice, .inputs = {input}, .offsets = Dims(shape.size())}, shape,
                          model.quant(input));
    }
    model.ops.push_back(std::move(op));
  }
}

}  // namespace nforge::core
