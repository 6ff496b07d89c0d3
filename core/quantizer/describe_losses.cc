#include "core/quantizer/describe_losses.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/validate/noise.h"

namespace nforge::core::quantizer {
namespace {

using Step = neutron::v1::Accuracy::Step;

// Values that the readers would clamp anyway do not count.
double KeptRange(Interval seen, Interval needed, ir::Quant quant) {
  const Interval wanted = needed.Clamp(seen);
  const Interval kept = wanted.Clamp(Interval{(INT8_MIN - 0.5 - quant.zero_point) * quant.scale,
                                              (INT8_MAX + 0.5 - quant.zero_point) * quant.scale});
  return wanted.hi > wanted.lo
             ? std::round(1000 * (kept.hi - kept.lo) / (wanted.hi - wanted.lo)) / 1000
             : 1;
}

void AddWorstLayers(neutron::v1::QuantizedModel& model) {
  std::vector<const Step*> ranked;
  for (const Step& step : model.steps()) {
    if (step.has_own_snr_db()) ranked.push_back(&step);
  }
  std::ranges::stable_sort(ranked, {}, &Step::own_snr_db);
  ranked.resize(std::min<size_t>(ranked.size(), kMaxWorstLayers));
  for (const Step* step : ranked) {
    neutron::v1::Accuracy::Layer& layer = *model.add_worst_layers();
    layer.set_node(step->node());
    layer.set_own_snr_db(step->own_snr_db());
  }
}

}  // namespace

void DescribeLosses(const Calibrated& calibrated, const Placement& in_float, const Quants& quants,
                    std::span<const RoundedLayer> layers, neutron::v1::QuantizedModel& model) {
  const ir::Program& program = calibrated.model.program;
  const std::vector<Interval> needed = NeededValues(calibrated, in_float);
  absl::flat_hash_map<std::string_view, Step*> steps;
  const auto step_of = [&](NodeId node) -> Step& {
    const std::string_view name = calibrated.model.graph[node].name;
    Step*& step = steps[name];
    if (step == nullptr) (step = model.add_steps())->set_node(name);
    return *step;
  };
  // The noise of the weights, and the node that the result goes by, for tensors inside an operator.
  std::vector<std::pair<double, NodeId>> inside(program.tensors.size(), {0, kNoNode});
  for (size_t position = 0; position < program.ops.size(); ++position) {
    const Op& op = program.ops[position];
    auto& [noise, node] = inside[op.output] = {layers[position].noise, op.source};
    if (calibrated.roundings[op.inputs.empty() ? op.output : op.inputs[0]] == Rounding::kInside &&
        !IsLayer(op))
      inside[op.output] = inside[op.inputs[0]];
    const std::optional<ir::Quant>& quant = quants[op.output];
    const Extremes* seen = calibrated.statistics.extremes[op.output].get();
    const Notes& notes = calibrated.model.notes(op.output);
    if (in_float[position] && seen != nullptr) step_of(node);
    if (in_float[position] || !quant || seen == nullptr || notes.within) continue;
    const double power = calibrated.statistics.power[op.output],
                 snr_db = Decibels(power, noise + RoundingNoise(calibrated, op.output, *quant));
    // A node that became several operators is as good as the worst.
    Step& step = step_of(node);
    if (step.has_own_snr_db() && step.own_snr_db() <= snr_db) continue;
    step.set_own_snr_db(snr_db);
    step.clear_weights_snr_db();
    if (noise > 0) step.set_weights_snr_db(Decibels(power, noise));
    step.set_kept_range(KeptRange(seen->range(), needed[op.output], *quant));
    step.set_equalized(notes.is_equalized);
  }
  AddWorstLayers(model);
}

}  // namespace nforge::core::quantizer
