#include "core/quantizer/placement.h"

#include <algorithm>
#include <cmath>

#include "core/ops/operator.h"
#include "core/quantizer/model/softmaxes.h"
#include "core/validate/noise.h"

namespace nforge::core::quantizer {
namespace {

// The CPU computes what would keep less than this after the last layers.
constexpr double kLeastTailDb = 28;
// The same for a join, and for a function whose scale is dictated. Those cost at most some bits.
constexpr double kLeastOfScoresDb = 20;

bool IsUnfit(const Calibrated& calibrated, TensorId id) {
  const Extremes* values = id < std::ssize(calibrated.statistics.extremes)
                               ? calibrated.statistics.extremes[id].get()
                               : nullptr;
  if (const std::optional<Interval>& within = calibrated.model.notes(id).within)
    return within->magnitude() > 1e20;
  return values != nullptr && (!values->is_finite() || values->LooksMasked());
}

// The range of a tensor's values, as far as it or what it was moved from has been measured.
Interval MeasuredRange(const Calibrated& calibrated, const std::vector<int>& producers,
                       TensorId id) {
  const ir::Program& program = calibrated.model.program;
  while (calibrated.roundings[id] == Rounding::kShared &&
         program.ops[producers[id]].inputs.size() == 1) {
    const Op& op = program.ops[producers[id]];
    if (op.kind == kClamp && op.bounds.lo > 0)
      return op.bounds.Clamp(MeasuredRange(calibrated, producers, op.inputs[0]));
    id = op.inputs[0];
  }
  return calibrated.statistics.extremes[id] ? calibrated.statistics.extremes[id]->range()
                                            : Interval();
}

// A counter, a sum or a moving average: a state whose new value is a linear function of its old
// one. Rounding would swallow its small changes, or add them up.
void KeepAccumulators(const FloatModel& model, Placement& in_float) {
  const ir::Program& program = model.program;
  for (const auto& [input, output] : model.states) {
    std::vector<bool> is_linear(program.tensors.size()), is_needed(program.tensors.size());
    is_linear[program.inputs[input].tensor] = is_needed[program.outputs[output].tensor] = true;
    for (const Op& op : program.ops) {
      const bool keeps = op.kind == kAdd || op.kind == kSub || op.kind == kReshape ||
                         op.kind == kTranspose || (op.kind == kMul && WithConstant(program, op));
      is_linear[op.output] =
          keeps && std::ranges::any_of(op.inputs, [&](TensorId id) { return is_linear[id]; });
    }
    for (int position = static_cast<int>(program.ops.size()) - 1; position >= 0; --position) {
      const Op& op = program.ops[position];
      if (!is_linear[op.output] || !is_needed[op.output]) continue;
      in_float[position] = true;
      for (const TensorId id : op.inputs) is_needed[id] = true;
    }
  }
}

void KeepUnfit(const Calibrated& calibrated, Placement& in_float) {
  const FloatModel& model = calibrated.model;
  const ir::Program& program = model.program;
  const std::vector<int> producers = program.Producers();
  std::vector<bool> is_unfit(program.tensors.size()), is_in_function(program.ops.size());
  for (TensorId id = 0; id < std::ssize(is_unfit); ++id) is_unfit[id] = IsUnfit(calibrated, id);
  for (const Chain& chain : calibrated.chains) {
    for (const int position : chain.ops) is_in_function[position] = chain.is_one_function;
  }
  for (size_t position = 0; position < program.ops.size(); ++position) {
    const Op& op = program.ops[position];
    const bool reads_unfit = std::ranges::any_of(op.inputs, [&](TensorId id) {
      return is_unfit[id] ||
             (program.constant(id) != nullptr && op.kind != kOpaque && op.kind != kMaskedSoftmax &&
              !(program.constant(id)->RealRange().magnitude() < 1e20));
    });
    if (calibrated.roundings[op.output] == Rounding::kShared && !model.notes(op.output).within)
      is_unfit[op.output] = reads_unfit && op.bounds.lo < -1e3;
    bool stays = op.kind == kOpaque || model.notes(op.output).in_float ||
                 model.graph[op.source].keep_float || reads_unfit || is_unfit[op.output];
    // Rounding a step function's operand can move its result by a whole jump.
    stays |= op.kind == kFunction && model.graph.op(op.source) != nullptr &&
             model.graph.op(op.source)->quantizer_kind == QuantizerKind::kNone;
    if (op.kind == kDivide && !is_in_function[position]) {
      const Interval divisor = MeasuredRange(calibrated, producers, op.inputs[1]);
      stays |= !(divisor.lo > divisor.hi / 64);
    }
    in_float[position] = in_float[position] || stays;
  }
}

// Returns whether it added any.
bool Spread(const Calibrated& calibrated, const Surroundings& around, Placement& in_float) {
  const ir::Program& program = calibrated.model.program;
  const std::vector<int> producers = program.Producers();
  const Placement before = in_float;
  // Of each tensor: an NPU operator leads to it, the NPU computes it, and the NPU computes with it.
  std::vector<bool> is_after_npu(program.tensors.size()), is_rounded(program.tensors.size()),
      feeds_npu(program.tensors.size());
  for (size_t position = 0; position < program.ops.size(); ++position) {
    const Op& op = program.ops[position];
    for (const TensorId input : op.inputs) {
      const bool is_from_cpu = producers[input] >= 0 && in_float[producers[input]];
      if (is_from_cpu && (calibrated.roundings[input] == Rounding::kInside ||
                          (is_after_npu[input] && !around.is_before_layer[input])))
        in_float[position] = true;
      is_after_npu[op.output] = is_after_npu[op.output] || is_after_npu[input];
    }
    const bool computes =
        !in_float[position] && calibrated.roundings[op.output] != Rounding::kShared;
    is_rounded[op.output] =
        computes || (!in_float[position] &&
                     std::ranges::any_of(op.inputs, [&](TensorId id) { return is_rounded[id]; }));
    is_after_npu[op.output] = is_after_npu[op.output] || computes;
  }
  // A state's next value is for the NPU if this one is.
  for (const auto& [input, output] : calibrated.model.states)
    feeds_npu[program.outputs[output].tensor] =
        around.is_before_layer[program.inputs[input].tensor];
  for (int position = static_cast<int>(program.ops.size()) - 1; position >= 0; --position) {
    const Op& op = program.ops[position];
    // Moving values is no reason to round them.
    if (!is_rounded[op.output] && !feeds_npu[op.output] && around.has_layers)
      in_float[position] = true;
    for (const TensorId input : op.inputs) {
      feeds_npu[input] = feeds_npu[input] || !in_float[position];
      const bool must_follow = calibrated.roundings[input] == Rounding::kInside ||
                               (!around.is_after_layer[input] && around.has_layers);
      if (in_float[position] && producers[input] >= 0 && must_follow)
        in_float[producers[input]] = true;
    }
  }
  return in_float != before;
}

}  // namespace

void CompletePlacement(const Calibrated& calibrated, Placement& in_float) {
  in_float.resize(calibrated.model.program.ops.size());
  KeepUnfit(calibrated, in_float);
  KeepAccumulators(calibrated.model, in_float);
  const Surroundings around(calibrated.model.program);
  for (bool has_changed = true; has_changed;) has_changed = Spread(calibrated, around, in_float);
}

void KeepHarmedTail(const Calibrated& calibrated, Placement& in_float) {
  const ir::Program& program = calibrated.model.program;
  const Surroundings around(program);
  const auto snr_db = [&](TensorId id, const Quants& quants, TensorId as) {
    return quants[as] && id < std::ssize(calibrated.statistics.extremes) &&
                   calibrated.statistics.extremes[id]
               ? Decibels(calibrated.statistics.power[id],
                          RoundingNoise(calibrated, id, quants[as].value_or(ir::Quant())))
               : kMaxSnrDb;
  };
  const auto is_in_tail = [&](const Op& op) {
    return !around.is_before_layer[op.output] && !IsLayer(op) && op.kind != kBatchMatMul &&
           around.is_after_layer[op.output];
  };
  // Each operand of a join is judged on a scale of its own, and then on the join's.
  Placement apart = in_float;
  for (size_t position = 0; position < apart.size(); ++position)
    apart[position] = apart[position] ||
                      (program.ops[position].kind == kConcat && is_in_tail(program.ops[position]));
  const Quants own = ChooseRanges(calibrated, apart);
  // The measured tensors that each one was moved from.
  std::vector<std::vector<TensorId>> origins(program.tensors.size());
  for (size_t position = 0; position < program.ops.size(); ++position) {
    const Op& op = program.ops[position];
    const bool moves = calibrated.roundings[op.output] == Rounding::kShared ||
                       calibrated.roundings[op.output] == Rounding::kInside;
    if (!moves) origins[op.output] = {op.output};
    double operands_db = kMaxSnrDb;
    for (const TensorId input : op.inputs) {
      for (const TensorId origin :
           around.is_before_layer[op.output] ? std::vector<TensorId>() : origins[input]) {
        if (moves && origins[op.output].size() < 64) origins[op.output].push_back(origin);
        const double before = snr_db(origin, own, input);
        operands_db = std::min(operands_db, before);
        if (op.kind == kConcat && is_in_tail(op) &&
            snr_db(origin, own, op.output) < std::min(kLeastOfScoresDb, before - 6))
          in_float[position] = true;
      }
    }
    const double bar =
        calibrated.roundings[op.output] == Rounding::kForced ? kLeastOfScoresDb : kLeastTailDb;
    if (!moves && is_in_tail(op) && !calibrated.model.notes(op.output).within &&
        snr_db(op.output, own, op.output) < std::min(bar, operands_db + 6))
      in_float[position] = true;
  }
  CompletePlacement(calibrated, in_float);
}

}  // namespace nforge::core::quantizer
