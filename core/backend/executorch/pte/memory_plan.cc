#include "core/backend/executorch/pte/memory_plan.h"

#include <algorithm>

#include "core/ir/placement.h"

namespace nforge::core::pte {

void PlanMemory(Program& program) {
  const int end = static_cast<int>(program.instructions.size());
  ir::Liveness liveness(program.storages.size(), end);
  const auto use = [&](const auto& self, ValueId id, int step) -> void {
    if (const auto* list = std::get_if<TensorList>(&program.values[id])) {
      for (const ValueId item : list->items) {
        if (item >= 0) self(self, item, step);
      }
    } else if (const auto* tensor = std::get_if<Tensor>(&program.values[id])) {
      // A call does not say which of its arguments it writes.
      liveness.Write(tensor->storage, step);
      liveness.Read(tensor->storage, step);
    }
  };
  for (const ValueId id : program.inputs) use(use, id, -1);
  for (int step = 0; step < end; ++step) {
    for (const ValueId id : program.instructions[step].arguments) use(use, id, step);
  }
  for (const ValueId id : program.outputs) use(use, id, end);

  std::vector<ir::Lifetime> blocks;
  std::vector<Storage*> planned;
  for (int i = 0; i < std::ssize(program.storages); ++i) {
    Storage& storage = program.storages[i];
    if (storage.kind == Storage::kConstant) continue;
    ir::Lifetime block = storage.kind == Storage::kState ? ir::Lifetime{-1, end} : liveness[i];
    // An empty tensor still needs an address inside the buffer.
    block.bytes = CeilDiv(std::max<int64_t>(storage.bytes, 1), kAlignment) * kAlignment;
    blocks.push_back(block);
    planned.push_back(&storage);
  }
  const std::vector<int64_t> offsets = ir::PlaceBlocks(blocks);
  for (size_t i = 0; i < offsets.size(); ++i) planned[i]->offset = offsets[i];
  program.planned_bytes = ir::Extent(blocks, offsets);
}

}  // namespace nforge::core::pte
