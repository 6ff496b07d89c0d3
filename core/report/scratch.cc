#include "core/report/scratch.h"

#include <numeric>

namespace nforge {

std::vector<int64_t> LiveBytes(const ir::Program& model) {
  const int count = static_cast<int>(model.ops.size());
  std::vector<ir::TensorId> storage(model.tensors.size());
  std::iota(storage.begin(), storage.end(), 0);
  std::vector<int> first(storage.size(), 0), last(storage.size(), -1);
  for (int i = 0; i < count; ++i) {
    const ir::Op& op = model.ops[i];
    const bool is_copy =
        op.kind == ir::OpKind::kSlice && model.shape(op.inputs[0]) == model.shape(op.output);
    if (op.kind == ir::OpKind::kReshape || is_copy) storage[op.output] = storage[op.inputs[0]];
    for (const ir::TensorId input : op.inputs) last[storage[input]] = i;
    first[op.output] = i;
  }
  for (const ir::Port& port : model.outputs) last[storage[port.tensor]] = count - 1;

  std::vector<int64_t> live(count + 1);
  for (ir::TensorId id = 0; id < std::ssize(storage); ++id) {
    if (last[id] < 0 || model.constant(id) != nullptr) continue;
    live[first[id]] += NumElements(model.shape(id));
    live[last[id] + 1] -= NumElements(model.shape(id));
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

}  // namespace nforge
