#include <cmath>
#include <numeric>

#include "core/ir/liveness.h"
#include "core/ir/placement.h"
#include "core/passes/memory/memory.h"

namespace nforge::core {
namespace {

using enum ir::OpKind;

// NXP's published conversions need no scratch for a PAD of the rows and columns before a window.
// There is no such evidence for PADV2.
std::vector<bool> FindFusedPads(const ir::Program& model) {
  std::vector<bool> is_fused(model.tensors.size());
  for (const ir::Op& op : model.ops) {
    const bool slides = Has(op.kind, ir::kAbsorbsPad);
    for (const ir::TensorId input : op.inputs) is_fused[input] = is_fused[input] && slides;
    if (op.kind != kPad || !PadsWithZeroPoint(model, op)) continue;
    const Shape& in = model.shape(op.inputs[0]);
    const Shape& out = model.shape(op.output);
    is_fused[op.output] = Rank(in) == 4 && in[0] == out[0] && in[3] == out[3];
  }
  for (const ir::Port& port : model.outputs) is_fused[port.tensor] = false;
  return is_fused;
}

}  // namespace

std::vector<int64_t> LiveBytes(const ir::Program& model, const Target& target, bool counts_views) {
  const std::vector<bool> is_fused_pad =
      target.fuses_pads ? FindFusedPads(model) : std::vector<bool>(model.tensors.size());
  const int count = static_cast<int>(model.ops.size());
  std::vector<ir::TensorId> storage(model.tensors.size());
  std::iota(storage.begin(), storage.end(), 0);
  ir::Liveness liveness(storage.size(), count);
  for (int i = 0; i < count; ++i) {
    const ir::Op& op = model.ops[i];
    const bool is_copy = op.kind == kSlice && model.shape(op.inputs[0]) == model.shape(op.output);
    if (!counts_views && (op.kind == kReshape || is_copy || is_fused_pad[op.output]))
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

int64_t ArenaBytes(const ir::Program& model) {
  constexpr int64_t kAlignment = 16;
  const int count = static_cast<int>(model.ops.size());
  ir::Liveness liveness(model.tensors.size(), count);
  std::vector<ir::TensorId> in_order;
  for (const ir::Port& port : model.inputs) {
    liveness.Read(port.tensor, -1);
    in_order.push_back(port.tensor);
  }
  for (int i = 0; i < count; ++i) {
    for (const ir::TensorId input : model.ops[i].inputs) liveness.Read(input, i);
    liveness.Write(model.ops[i].output, i);
    in_order.push_back(model.ops[i].output);
  }
  for (const ir::Port& port : model.outputs) liveness.Read(port.tensor, count);
  // Of two as large, the planner places the later first.
  std::vector<ir::Lifetime> blocks;
  for (int i = count - 1; i >= 0; --i) {
    // These kernels ask the planner for a sum of 32 bits for each element of their result.
    const ir::Op& op = model.ops[i];
    if (op.kind == ir::OpKind::kTransposeConv || op.kind == ir::OpKind::kMean ||
        op.kind == ir::OpKind::kSum)
      blocks.push_back(
          {i, i, CeilDiv(4 * NumElements(model.shape(op.output)), kAlignment) * kAlignment});
  }
  for (auto id = in_order.rbegin(); id != in_order.rend(); ++id)
    blocks.push_back({liveness[*id].first, liveness[*id].last,
                      CeilDiv(NumElements(model.shape(*id)), kAlignment) * kAlignment});
  return ir::ExtentOfLargestFirst(blocks);
}

}  // namespace nforge::core
