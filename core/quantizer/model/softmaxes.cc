#include "core/quantizer/model/softmaxes.h"

#include <algorithm>
#include <utility>

#include "core/quantizer/model/roundings.h"

namespace nforge::core::quantizer {

Surroundings::Surroundings(const ir::Program& program)
    : is_after_layer(program.tensors.size()),
      is_before_layer(program.tensors.size()),
      is_after_product(program.tensors.size()) {
  const auto is_heavy = [](const Op& op) { return IsLayer(op) || op.kind == kBatchMatMul; };
  has_layers = std::ranges::any_of(program.ops, is_heavy);
  for (const Op& op : program.ops)
    is_after_layer[op.output] = is_heavy(op) || std::ranges::any_of(op.inputs, [this](TensorId id) {
                                  return is_after_layer[id];
                                });
  for (const Op& op : program.ops)
    is_after_product[op.output] =
        op.kind == kBatchMatMul ||
        std::ranges::any_of(op.inputs, [this](TensorId id) { return is_after_product[id]; });
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    for (const TensorId input : op->inputs)
      is_before_layer[input] =
          is_before_layer[input] || is_heavy(*op) || is_before_layer[op->output];
  }
}

std::vector<SoftmaxSite> FindSoftmaxes(const FloatModel& model) {
  const ir::Program& program = model.program;
  const std::vector<int> producers = program.Producers(), uses = program.UseCounts();
  const Surroundings around(program);
  std::vector<SoftmaxSite> sites;
  for (int position = 0; position < std::ssize(program.ops); ++position) {
    const Op& softmax = program.ops[position];
    if (softmax.kind != kSoftmax || softmax.axes[0] != Rank(program.shape(softmax.output)) - 1)
      continue;
    SoftmaxSite site = {position, softmax.inputs[0]};
    while (uses[site.scores] == 1 && producers[site.scores] >= 0) {
      const Op& op = program.ops[producers[site.scores]];
      const auto scaling = AsScaling(program, op);
      TensorId before = -1, term = -1;
      if (op.kind == kReshape &&
          program.shape(op.inputs[0]).back() == program.shape(op.output).back())
        before = op.inputs[0];
      if (scaling && scaling->second > 0) before = scaling->first;
      for (const int side : {1, 0}) {
        const TensorId other = op.kind == kAdd ? op.inputs[1 - side] : -1;
        if (other >= 0 && model.IsActivation(op.inputs[side]) &&
            program.shape(op.inputs[side]) == program.shape(op.output) &&
            !around.is_after_layer[other]) {
          before = op.inputs[side];
          term = other;
        }
      }
      if (before < 0) break;
      site.steps.insert(site.steps.begin(), producers[std::exchange(site.scores, before)]);
      site.terms.insert(site.terms.begin(), term);
    }
    sites.push_back(std::move(site));
  }
  return sites;
}

}  // namespace nforge::core::quantizer
