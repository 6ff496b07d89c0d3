#include "core/report/scratch.h"

#include <numeric>

#include "core/backend/litert/encode_operator.h"
#include "core/ir/liveness.h"

namespace nforge::core {

namespace {

// NXP's published conversions need no scratch for a PAD of the rows and columns before a window.
// There is no such evidence for PADV2.
std::vector<bool> FindFusedPads(const ir::Program& model) {
  using enum ir::OpKind;
  std::vector<bool> is_fused(model.tensors.size());
  for (const ir::Op& op : model.ops) {
    const bool slides = Has(op.kind, ir::kAbsorbsPad);
    for (const ir::TensorId input : op.inputs) is_fused[input] = is_fused[input] && slides;
    if (op.kind != kPad || litert::BuiltinOf(model, op) != litert::Builtin::PAD) continue;
    const Shape& in = model.shape(op.inputs[0]);
    const Shape& out = model.shape(op.output);
    is_fused[op.output] = Rank(in) == 4 && in[0] == out[0] && in[3] == out[3];
  }
  for (const ir::Port& port : model.outputs) is_fused[port.tensor] = false;
  return is_fused;
}

}  // namespace

std::vector<int64_t> LiveBytes(const ir::Program& model, const Target& target) {
  const std::vector<bool> is_fused_pad =
      target.fuses_pads ? FindFusedPads(model) : std::vector<bool>(model.tensors.size());
  const int count = static_cast<int>(model.ops.size());
  std::vector<ir::TensorId> storage(model.tensors.size());
  std::iota(storage.begin(), storage.end(), 0);
  ir::Liveness liveness(storage.size(), count);
  for (int i = 0; i < count; ++i) {
    const ir::Op& op = model.ops[i];
    const bool is_copy =
        op.kind == ir::OpKind::kSlice && model.shape(op.inputs[0]) == model.shape(op.output);
    if (op.kind == ir::OpKind::kReshape || is_copy || is_fused_pad[op.output])
      storage[op.output] = storage[op.inputs[0]];
    for (const ir::TensorId input : op.inputs) liveness.Read(storage[input], i);
    liveness.Write(op.output, i);
  }
  for (const ir::Port& port : model.outputs) liveness.Read(storage[port.tensor], count - 1);
  for (ir::TensorId id = 0; id < std::ssize(storage); ++id) {
    if (model.constant(id) == nullptr) liveness.SetBytes(id, NumElements(model.shape(id)));
  }
  return liveness.BytesAtEachStep();
}

}  // namespace nforge::core
