#include <utility>

#include "core/ir/low_peak_order.h"
#include "core/passes/memory/memory.h"

namespace nforge::core {

void OrderOperators(ir::Program& model, const Target& target) {
  if (model.ops.empty()) return;
  const std::vector<int> producers = model.Producers();
  // The program's inputs are steps too, after the operators.
  ir::Dataflow flow;
  std::vector<int> step_of = producers;
  for (const ir::Op& op : model.ops) flow.bytes.push_back(NumElements(model.shape(op.output)));
  for (const ir::Port& port : model.inputs) {
    step_of[port.tensor] = static_cast<int>(flow.bytes.size());
    flow.bytes.push_back(NumElements(model.shape(port.tensor)));
  }
  for (int i = 0; i < std::ssize(model.ops); ++i) {
    for (const ir::TensorId input : model.ops[i].inputs) {
      if (step_of[input] >= 0) flow.reads.emplace_back(i, step_of[input]);
    }
  }
  for (const ir::Port& port : model.outputs) flow.kept.push_back(step_of[port.tensor]);
  flow.steps = static_cast<int>(model.ops.size());

  const std::vector<int> order = ir::LowPeakOrder(flow);
  if (order.empty()) return;
  const auto peaks = [&] {
    return std::pair(std::ranges::max(LiveBytes(model, target)), ArenaBytes(model));
  };
  const auto before = peaks();
  std::vector<ir::Op> given = std::exchange(model.ops, {});
  for (const int step : order) model.ops.push_back(given[step]);
  if (const auto after = peaks();
      after == before || after.first > before.first || after.second > before.second)
    model.ops = std::move(given);
}

}  // namespace nforge::core
