#include <numeric>

#include "core/passes/fuse/fuse.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

// Whether two pairs of bounds cut a tensor of this quantization at the same stored values.
bool SameEffect(ir::Quant quant, ir::Interval a, ir::Interval b) {
  return quant.Stored(a.lo) == quant.Stored(b.lo) && quant.Stored(a.hi) == quant.Stored(b.hi);
}

// Whether the converter is sure to keep the operator.
bool IsLasting(const ir::Op& op) {
  return op.kind != kClamp && op.kind != kReshape && op.kind != kTranspose;
}

// Tries to give `producer` the effect of `bounds` after it.
bool Fuse(ir::Op& producer, ir::Quant quant, ir::Interval bounds) {
  if (!Has(producer.kind, ir::kTakesActivation)) return false;
  for (const ir::Interval activation : {ir::kRelu, ir::kRelu6, ir::kReluMinus1To1}) {
    if (SameEffect(quant, activation, bounds.Clamp(producer.bounds))) {
      producer.bounds = activation;
      return true;
    }
  }
  return false;
}

}  // namespace

void FuseActivations(ir::Program& program) {
  // A partition's last working operator must stay, even if it has no effect.
  if (std::ranges::none_of(program.ops, IsLasting)) return;
  const std::vector<int> producers = program.Producers();
  std::vector<int> uses = program.UseCounts();
  std::vector<ir::TensorId> replacement(program.tensors.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  // The last clamp that was fused into each tensor, and the last that its original value includes.
  std::vector<ir::TensorId> last_change(replacement.size(), -1), clamped_by = last_change;
  for (ir::Op& op : program.ops) {
    for (ir::TensorId& input : op.inputs) input = replacement[input];
    const ir::TensorId x = op.inputs[0];
    const ir::Quant quant = program.quant(x);
    if (op.kind != kClamp || program.quant(op.output) != quant) continue;
    if (!SameEffect(quant, op.bounds, {})) {
      if (uses[x] != 1 || producers[x] < 0 || !Fuse(program.ops[producers[x]], quant, op.bounds))
        continue;
      last_change[x] = op.output;
    }
    replacement[op.output] = x;
    uses[x] += uses[op.output] - 1;
    clamped_by[op.output] = last_change[x];
  }
  for (ir::Port& port : program.outputs) port.tensor = replacement[port.tensor];
  // A value from before a fused clamp no longer exists.
  std::erase_if(program.labels, [&](const ir::Label& label) {
    return clamped_by[label.tensor] != last_change[replacement[label.tensor]];
  });
  for (ir::Label& label : program.labels) label.tensor = replacement[label.tensor];
  program.RemoveUnusedOps();
}

}  // namespace nforge::core
