#include "core/passes/quantize/quantize.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/passes/quantize/averaging.h"
#include "core/passes/quantize/composites.h"
#include "core/passes/quantize/demands.h"
#include "core/passes/quantize/kernel_limits.h"
#include "core/passes/quantize/lacking_operators.h"
#include "core/passes/quantize/ranges.h"
#include "core/passes/quantize/recognize.h"
#include "core/passes/quantize/versions.h"
#include "core/passes/quantize/wide_constants.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::Quant;
using ir::TensorId;
using Inputs = decltype(Op::inputs);
using enum ir::OpKind;

constexpr Quant kProbability = {1.0F / 256, -128};
constexpr Quant kTanhResult = {1.0F / 128, 0};

// How often the function changes between rising and falling. Ripples do not count.
int CountTurns(const ir::Function& function, Quant input) {
  constexpr double kRipple = 0.05;
  std::vector<double> values;
  for (int stored = INT8_MIN; stored <= INT8_MAX; ++stored) {
    const double value = function(static_cast<double>(input.scale) * (stored - input.zero_point));
    if (std::isfinite(value)) values.push_back(value);
  }
  if (values.empty()) return 0;
  const auto [lowest, highest] = std::ranges::minmax(values);
  const double ripple = kRipple * (highest - lowest);
  int runs = 0, direction = 0;
  double low = values[0], high = values[0];
  for (const double value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
    const bool turns_up = direction <= 0 && value > low + ripple;
    if (!turns_up && (direction < 0 || value >= high - ripple)) continue;
    direction = turns_up ? 1 : -1;
    low = high = value;
    ++runs;
  }
  return std::max(runs - 1, 0);
}

// Goes through the sketch once, and emits each operator in the versions that its readers demand.
// How depends on its sort: with forced parameters, selecting, averaging or arithmetic.
class Quantizer {
 public:
  Quantizer(const ir::Program& sketch, const Target& target, RewriteLevel level,
            std::vector<Violation>& violations)
      : sketch_(sketch),
        target_(target),
        level_(level),
        violations_(violations),
        demands_(ComputeDemands(sketch)),
        ranges_(sketch),
        source_of_(sketch.tensors.size(), kNoNode),
        versions_(sketch, level, violations, result_) {}

  QuantizedProgram Run() && {
    ir::Program& program = result_.program;
    program.phase = ir::Phase::kQuantized;
    const size_t known_violations = violations_.size();
    for (const ir::Port& port : sketch_.inputs) {
      const TensorId input =
          program.AddTensor(sketch_.shape(port.tensor), sketch_.quant(port.tensor));
      versions_.SetPrimary(port.tensor, input);
      program.inputs.push_back({port.node, input});
    }
    for (const Op& op : sketch_.ops) Visit(op);
    for (const ir::Port& port : sketch_.outputs)
      program.outputs.push_back({port.node, versions_.Primary(port.tensor)});
    program.RemoveUnusedOps();
    if (violations_.size() > known_violations) return std::move(result_);
    const double noise = versions_.AddedNoise();
    BuildComposites(program, target_, level_);
    if (level_ == RewriteLevel::kAll) SpellLackingOperators(program, target_);
    CheckKernelLimits(program, target_, violations_);
    if (violations_.size() == known_violations) versions_.CheckNoise(noise);
    return std::move(result_);
  }

 private:
  void Visit(const Op& op) {
    source_of_[op.output] = op.source;
    versions_.set_source(op.source);
    versions_.builder().set_source(op.source);
    if (op.kind == kRequantize) return EmitQuantizeCall(op);
    const Demand& demand = demands_[op.output];
    if (!demand.any()) return;
    if (op.filter && op.filter->weights.is_rounded()) {
      const float coarsest = std::ranges::max(op.filter->weights.quantization()->scales);
      result_.roundings.push_back({op.source, {coarsest, 0}, true});
    }
    if (op.kind == kFunction) {
      if (const int turns = CountTurns(*op.function, PrimaryQuant(op.inputs[0])); turns > 2)
        versions_.Violate(rules::kSwingingFunction, "it turns ", turns, " times");
    }
    if (KeepsTooFewSteps(op, demand)) return EmitArithmetic(AsFunction(op), demand);
    if (op.kind == kSigmoid || op.kind == kSoftmax || op.kind == kMaskedSoftmax)
      return EmitWithForcedQuant(op, kProbability);
    if (op.kind == kTanh) return EmitWithForcedQuant(op, kTanhResult);
    if (SelectsValues(op.kind)) return EmitSelection(op, demand);
    if (SharesQuantization(op.kind)) return EmitAverage(op, demand);
    EmitArithmetic(op, demand);
  }

  void EmitQuantizeCall(const Op& op) {
    // If that is refused, the user wants to hear of the operator, not of its quantize.
    if (const NodeId producer = source_of_[op.inputs[0]]; producer != kNoNode)
      versions_.set_source(producer);
    versions_.SetPrimary(op.output, versions_.With(op.inputs[0], sketch_.quant(op.output)));
  }

  // Scores that were calibrated to a small range would keep only the kernel's few steps in it.
  bool KeepsTooFewSteps(const Op& op, const Demand& demand) const {
    if ((op.kind != kSigmoid && op.kind != kTanh) || level_ < RewriteLevel::kAll) return false;
    const float forced = (op.kind == kTanh ? kTanhResult : kProbability).scale;
    return std::ranges::any_of(demand.exact, [=](Quant quant) { return 4 * quant.scale < forced; });
  }

  // The kernel dictates the result's parameters. Readers that want others requantize.
  void EmitWithForcedQuant(const Op& op, Quant quant) {
    const Demand& demand = demands_[op.output];
    const TensorId version = Emit(op, PrimaryInputs(op), quant);
    versions_.SetPrimary(op.output, version);
    const auto is_served = [&](Quant wanted) { return versions_.Find(op.output, wanted) >= 0; };
    if (demand.needs_range() || !std::ranges::all_of(demand.exact, is_served))
      NoteRounding(op, version);
  }

  void EmitSelection(const Op& op, const Demand& demand) {
    bool needs_primary = demand.needs_range();
    for (const Quant quant : demand.exact) needs_primary |= !SelectStraightTo(op, quant);
    if (!needs_primary) return;
    const Quant quant = SelectionQuant(op, demand);
    const Inputs inputs = InputsWith(op, quant);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!versions_.IsPrimary(op.inputs[i], inputs[i])) NoteRounding(op, inputs[i]);
    }
    const TensorId existing = versions_.Find(op.output, quant);
    versions_.SetPrimary(op.output, existing >= 0 ? existing : Emit(op, inputs, quant));
  }

  // False if it is cheaper to select first and to requantize afterwards.
  bool SelectStraightTo(const Op& op, Quant quant) {
    const TensorId first = op.inputs[0];
    const bool is_available = versions_.Find(first, quant) >= 0;
    const bool grows = NumElements(sketch_.shape(op.output)) > NumElements(sketch_.shape(first));
    if (!is_available && !grows && op.inputs.size() == 1 && op.kind != kClamp) return false;
    const bool rescales = !is_available && op.kind == kClamp && ir::IsReluLike(op.bounds);
    versions_.Add(op.output, Emit(op, rescales ? PrimaryInputs(op) : InputsWith(op, quant), quant));
    return true;
  }

  // An input's own parameters if they hold all that is needed, since that rounds nothing.
  Quant SelectionQuant(const Op& op, const Demand& demand) {
    const bool adds_values = op.inputs.size() > 1 || op.kind == kPad || op.kind == kClamp;
    for (const TensorId input : op.inputs) {
      if (sketch_.constant(input) != nullptr) continue;
      const Quant quant = PrimaryQuant(input);
      if (!adds_values || quant.range().Contains(demand.range, quant.scale * 0.51)) return quant;
    }
    return Derive(demand.range);
  }

  // The operator itself keeps its input's parameters. A convolution can give any others.
  void EmitAverage(const Op& op, const Demand& demand) {
    const TensorId input = versions_.Primary(op.inputs[0]);
    const Quant shared = versions_.QuantOf(input);
    const bool is_sum = op.kind == kSum;
    const auto refuse_sum = [&] {
      versions_.Violate(rules::kRequantization, "a sum must keep its input's ", InWords(shared));
    };
    std::optional<AveragingConvolution> convolution;
    if (level_ > RewriteLevel::kNone && op.kind != kResizeBilinear)
      convolution = AveragingConvolution::Plan(op, sketch_.shape(op.inputs[0]),
                                               sketch_.shape(op.output), target_);

    bool needs_itself = !convolution || (demand.needs_range() && !is_sum);
    for (const Quant quant : demand.exact) {
      const bool is_lacking = !target_.operators.contains(op.kind) && !op.is_verbatim;
      if (convolution &&
          (quant != shared || is_lacking || AveragingConvolution::BreaksTiesBetter(op, quant))) {
        result_.requantizes |= quant != shared;
        versions_.Add(op.output, convolution->Build(versions_.builder(), input, quant));
      } else if (quant != shared && is_sum) {
        refuse_sum();
      } else {
        needs_itself = true;
      }
    }
    if (is_sum && demand.needs_range()) {
      if (convolution)
        return SetDerived(op, convolution->Build(versions_.builder(), input, Derive(demand.range)));
      refuse_sum();
    }
    if (needs_itself) EmitWithForcedQuant(op, shared);
  }

  void EmitArithmetic(const Op& op, const Demand& demand) {
    if (op.kind == kDivide && ranges_.RangeOf(op.inputs[1]).lo < 0)
      versions_.Violate(rules::kDivisorSign, "it starts at ", ranges_.RangeOf(op.inputs[1]).lo);
    if (const std::optional<Scaling> scaling = AsScaling(sketch_, op))
      return EmitScaling(op, *scaling, demand);
    const ir::Constant* factors = FloatFactors(op);
    for (const Quant quant : demand.exact) {
      if (factors == nullptr || op.filter || !EmitWideProduct(op, *factors, quant))
        versions_.Add(op.output, Emit(op, PrimaryInputs(op), quant));
    }
    if (!demand.needs_range()) return;
    if (factors != nullptr && DerivedRangeLosesFactors(*factors))
      versions_.Violate(rules::kDerivedNoise,
                        "one range would lose the products of its smaller factors");
    EmitWithDerivedRange(op, demand.range);
  }

  // It loses nothing where the scale changes by its factor.
  void EmitScaling(const Op& op, const Scaling& scaling, const Demand& demand) {
    for (const Quant quant : demand.exact) {
      const TensorId lossless = versions_.Find(scaling.input, scaling.InputFor(quant));
      Inputs inputs;
      for (const TensorId id : op.inputs)
        inputs.push_back(id == scaling.input && lossless >= 0 ? lossless : versions_.Primary(id));
      versions_.Add(op.output, Emit(op, std::move(inputs), quant));
    }
    if (!demand.needs_range()) return;
    const Quant quant = scaling.OutputFor(PrimaryQuant(scaling.input));
    versions_.SetPrimary(op.output, Emit(op, PrimaryInputs(op), quant));
  }

  // A version that the graph asks for anyway serves, unless it clips or is much too coarse.
  void EmitWithDerivedRange(const Op& op, ir::Interval range) {
    const Quant derived = Derive(range);
    for (const TensorId version : versions_.All(op.output)) {
      const Quant quant = versions_.QuantOf(version);
      if (quant.range().Contains(range, quant.scale) && quant.scale <= 1.5F * derived.scale)
        return SetDerived(op, version);
    }
    SetDerived(op, Emit(op, PrimaryInputs(op), derived));
  }

  // The finite factors of a multiplication, PReLU or batch norm, unless the graph has them in 8
  // bits.
  const ir::Constant* FloatFactors(const Op& op) const {
    if (IsNorm(op.kind)) return nullptr;
    if (op.filter) return op.filter->is_gain ? &op.filter->weights : nullptr;
    if (op.kind != kMul && op.kind != kPrelu) return nullptr;
    const ir::Constant* constant = sketch_.constant(op.inputs[1]);
    if (constant == nullptr && op.kind == kMul) constant = sketch_.constant(op.inputs[0]);
    const bool is_float = constant != nullptr && !constant->int8_quant();
    return is_float && std::isfinite(constant->RealRange().magnitude()) ? constant : nullptr;
  }

  // False if the factors are alike enough for the plain operator.
  bool EmitWideProduct(const Op& op, const ir::Constant& factors, Quant quant) {
    const TensorId x =
        versions_.Primary(op.inputs[sketch_.constant(op.inputs[1]) == &factors ? 0 : 1]);
    if (!RoundingLosesFactors(factors, versions_.QuantOf(x), quant)) return false;
    const std::optional<TensorId> product =
        op.kind == kMul ? MultiplyByConvolution(versions_.builder(), target_, x, factors, quant)
                        : std::nullopt;
    if (product) {
      versions_.Add(op.output, *product);
    } else {
      versions_.Violate(rules::kDerivedNoise,
                        "one scale would lose the smaller of its constant factors");
    }
    return product.has_value();
  }

  TensorId Emit(Op op, Inputs inputs, Quant quant) {
    Shape shape = sketch_.shape(op.output);
    op.inputs = std::move(inputs);
    const Quant in = versions_.QuantOf(op.inputs[0]);
    if (op.filter && !IsNorm(op.kind) &&
        (op.filter->is_gain || op.filter->weights.is_rounded() ||
         (level_ >= rules::kBiasRange.level && !AccumulatorFits(*op.filter, in))))
      op.filter = MakeRoomForBias(op.filter, in);
    if (RoundsInside(result_.program, op, level_)) result_.roundings.push_back({op.source, quant});
    // At this slope one step below zero already saturates. A steeper one could overflow the kernel.
    if (op.kind == kLeakyRelu) op.value = std::min(op.value, 256.0 * quant.scale / in.scale);
    return versions_.builder().Add(std::move(op), std::move(shape), quant);
  }

  Inputs PrimaryInputs(const Op& op) {
    Inputs inputs;
    const bool has_mask = op.kind == kMaskedSoftmax || op.kind == kAttention;
    for (const TensorId input : std::span(op.inputs).first(op.inputs.size() - (has_mask ? 1 : 0)))
      inputs.push_back(versions_.Primary(input));
    // A mask may hold infinities, so it stays as it is until its operator is built.
    if (has_mask)
      inputs.push_back(result_.program.AddConstant(*sketch_.constant(op.inputs.back())));
    return inputs;
  }

  Inputs InputsWith(const Op& op, Quant quant) {
    Inputs inputs;
    for (const TensorId input : op.inputs) inputs.push_back(versions_.With(input, quant));
    return inputs;
  }

  Quant PrimaryQuant(TensorId id) { return versions_.QuantOf(versions_.Primary(id)); }

  Quant Derive(ir::Interval range) {
    if (range.magnitude() < std::numeric_limits<float>::max()) return Quant::Covering(range);
    versions_.Violate(rules::kDerivedNoise, "its range cannot be bounded");
    return {};
  }

  void SetDerived(const Op& op, TensorId version) {
    versions_.SetPrimary(op.output, version);
    NoteRounding(op, version);
  }

  void NoteRounding(const Op& op, TensorId version) {
    if (demands_[op.output].feeds_arithmetic && level_ < rules::kFloatStretch.level)
      versions_.Violate(rules::kFloatStretch, "its result is read in float");
    versions_.MarkRounded(version);
  }

  const ir::Program& sketch_;
  const Target& target_;
  const RewriteLevel level_;
  std::vector<Violation>& violations_;
  const std::vector<Demand> demands_;
  RangeAnalysis ranges_;
  std::vector<NodeId> source_of_;
  QuantizedProgram result_;
  Versions versions_;
};

}  // namespace

QuantizedProgram Quantize(const ir::Program& sketch, const Target& target, RewriteLevel level,
                          std::vector<Violation>& violations) {
  const std::optional<ir::Program> simpler =
      level == RewriteLevel::kAll ? RecognizeComposites(sketch) : std::nullopt;
  return Quantizer(simpler ? *simpler : sketch, target, level, violations).Run();
}

}  // namespace nforge::core
