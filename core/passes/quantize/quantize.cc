#include "core/passes/quantize/quantize.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/ir/builder.h"
#include "core/passes/quantize/averaging.h"
#include "core/passes/quantize/demands.h"
#include "core/passes/quantize/kernel_limits.h"
#include "core/passes/quantize/noise.h"
#include "core/passes/quantize/wide_constants.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::Interval;
using ir::Op;
using ir::Quant;
using ir::TensorId;
using enum ir::OpKind;

constexpr Quant kProbability = {1.0F / 256, -128};
constexpr Quant kTanhResult = {1.0F / 128, 0};

std::string ToString(Quant quant) {
  return absl::StrCat("scale ", quant.scale, " and zero point ", quant.zero_point);
}

class Quantizer {
 public:
  Quantizer(const ir::Program& sketch, const Target& target, RewriteLevel level,
            std::vector<Violation>& violations)
      : sketch_(sketch),
        target_(target),
        level_(level),
        violations_(violations),
        demands_(ComputeDemands(sketch)),
        versions_(sketch.tensors.size()),
        builder_(result_.program) {}

  QuantizedProgram Run() && {
    ir::Program& program = result_.program;
    program.phase = ir::Phase::kQuantized;
    const size_t known_violations = violations_.size();
    for (const ir::Port& port : sketch_.inputs) {
      SetPrimary(port.tensor,
                 program.AddTensor(sketch_.shape(port.tensor), sketch_.quant(port.tensor)));
      program.inputs.push_back({port.node, Primary(port.tensor)});
    }
    for (const Op& op : sketch_.ops) Visit(op);
    for (const ir::Port& port : sketch_.outputs)
      program.outputs.push_back({port.node, Primary(port.tensor)});
    program.RemoveUnusedOps();
    if (violations_.size() == known_violations) CheckKernelLimits(program, target_, violations_);
    if (violations_.size() == known_violations) CheckNoise();
    return std::move(result_);
  }

 private:
  // The quantized tensors that stand for one tensor of the sketch. The primary one holds all values
  // that matter, so any other can be made from it.
  struct Versions {
    NodeId source = kNoNode;
    TensorId primary = -1;
    absl::InlinedVector<TensorId, 2> all;
  };

  void Visit(const Op& op) {
    source_ = op.source;
    builder_.set_source(op.source);
    const Demand& demand = demands_[op.output];
    versions_[op.output].source = op.source;
    if (op.kind == kRequantize) {
      // If that is refused, the user wants to hear of the operator, not of its quantize.
      if (const NodeId producer = versions_[op.inputs[0]].source; producer != kNoNode)
        source_ = producer;
      return SetPrimary(op.output, Version(op.inputs[0], sketch_.quant(op.output)));
    }
    if (!demand.any()) return;
    if (op.filter && op.filter->weights.is_rounded()) {
      const float coarsest = std::ranges::max(op.filter->weights.quantization()->scales);
      result_.roundings.push_back({op.source, {coarsest, 0}, true});
    }
    if (op.kind == kSigmoid || op.kind == kSoftmax) return EmitWithForcedQuant(op, kProbability);
    if (op.kind == kTanh) return EmitWithForcedQuant(op, kTanhResult);
    if (SelectsValues(op.kind)) return EmitSelection(op, demand);
    if (SharesQuantization(op.kind)) return EmitAverage(op, demand);
    EmitArithmetic(op, demand);
  }

  // The kernel dictates the result's parameters. Readers that want others requantize.
  void EmitWithForcedQuant(const Op& op, Quant quant) {
    const Demand& demand = demands_[op.output];
    SetPrimary(op.output, Emit(op, PrimaryInputs(op), quant));
    const auto is_served = [&](Quant wanted) { return Find(op.output, wanted) >= 0; };
    if (demand.needs_range() || !std::ranges::all_of(demand.exact, is_served))
      NoteRounding(op, Primary(op.output));
  }

  void EmitSelection(const Op& op, const Demand& demand) {
    const TensorId first = op.inputs[0];
    bool needs_primary = demand.needs_range();
    for (const Quant quant : demand.exact) {
      const bool available = Find(first, quant) >= 0;
      if (!available && op.kind == kClamp && ir::IsReluLike(op.bounds)) {
        AddVersion(op.output, Emit(op, {Primary(first)}, quant));  // These operators rescale.
      } else if (available || op.inputs.size() > 1 || op.kind == kClamp ||
                 NumElements(sketch_.shape(op.output)) > NumElements(sketch_.shape(first))) {
        AddVersion(op.output, Emit(op, InputsIn(op, quant), quant));
      } else {
        needs_primary = true;  // Requantizing is cheaper afterwards.
      }
    }
    if (!needs_primary) return;
    const Quant quant = SelectionQuant(op, demand);
    const auto inputs = InputsIn(op, quant);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != versions_[op.inputs[i]].primary) NoteRounding(op, inputs[i]);
    }
    const TensorId existing = Find(op.output, quant);
    SetPrimary(op.output, existing >= 0 ? existing : Emit(op, inputs, quant));
  }

  // An input's own parameters if they hold all that is needed, since that rounds nothing.
  Quant SelectionQuant(const Op& op, const Demand& demand) {
    const bool adds_values = op.inputs.size() > 1 || op.kind == kPad || op.kind == kClamp;
    for (const TensorId input : op.inputs) {
      if (sketch_.constant(input) != nullptr) continue;
      const Quant quant = QuantOf(Primary(input));
      if (!adds_values || quant.range().Contains(demand.range, quant.scale * 0.51)) return quant;
    }
    return Derive(demand.range);
  }

  void EmitAverage(const Op& op, const Demand& demand) {
    const TensorId input = Primary(op.inputs[0]);
    const Quant shared = QuantOf(input);
    std::optional<AveragingConvolution> convolution;
    if (level_ > RewriteLevel::kNone && op.kind != kResizeBilinear) {
      convolution = AveragingConvolution::Plan(op, sketch_.shape(op.inputs[0]),
                                               sketch_.shape(op.output), target_);
    }
    bool needs_shared = demand.needs_range() && op.kind != kSum;
    for (const Quant quant : demand.exact) {
      if (convolution && (quant != shared || AveragingConvolution::BreaksTiesBetter(op, quant))) {
        result_.requantizes |= quant != shared;
        AddVersion(op.output, convolution->Build(builder_, input, quant));
      } else if (quant != shared && op.kind == kSum) {
        Violate(rules::kRequantization, "a sum must keep its input's ", ToString(shared));
      } else {
        needs_shared = true;
      }
    }
    if (op.kind == kSum && demand.needs_range()) {
      if (convolution)
        return SetDerived(op, convolution->Build(builder_, input, Derive(demand.range)));
      Violate(rules::kRequantization, "a sum must keep its input's ", ToString(shared));
    }
    if (needs_shared || !convolution) EmitWithForcedQuant(op, shared);
  }

  void EmitArithmetic(const Op& op, const Demand& demand) {
    const std::optional<Scaling> scaling = AsScaling(sketch_, op);
    const ir::Constant* factors = scaling ? nullptr : FloatFactors(op);
    for (const Quant quant : demand.exact) {
      if (factors != nullptr && !op.filter && EmitWideProduct(op, *factors, quant)) continue;
      const TensorId lossless = scaling ? Find(scaling->input, scaling->InputFor(quant)) : -1;
      Inputs inputs;
      for (const TensorId id : op.inputs)
        inputs.push_back(scaling && lossless >= 0 && id == scaling->input ? lossless : Primary(id));
      AddVersion(op.output, Emit(op, std::move(inputs), quant));
    }
    if (!demand.needs_range()) return;
    if (scaling)
      return SetPrimary(op.output, Emit(op, PrimaryInputs(op),
                                        scaling->OutputFor(QuantOf(Primary(scaling->input)))));
    if (factors != nullptr && DerivedRangeLosesFactors(*factors))
      Violate(rules::kDerivedNoise, "one range would lose the products of its smaller factors");
    // A version that the graph asks for anyway serves, unless it clips or is much too coarse.
    const Quant derived = Derive(demand.range);
    for (const TensorId version : versions_[op.output].all) {
      const Quant quant = QuantOf(version);
      if (quant.range().Contains(demand.range, quant.scale) && quant.scale <= 1.5F * derived.scale)
        return SetDerived(op, version);
    }
    SetDerived(op, Emit(op, PrimaryInputs(op), derived));
  }

  // The finite factors of a multiplication, PReLU or batch norm, unless the graph has them in 8
  // bits.
  const ir::Constant* FloatFactors(const Op& op) const {
    if (op.filter) return op.filter->is_gain ? &op.filter->weights : nullptr;
    if (op.kind != kMul && op.kind != kPrelu) return nullptr;
    const ir::Constant* constant = sketch_.constant(op.inputs[1]);
    if (constant == nullptr && op.kind == kMul) constant = sketch_.constant(op.inputs[0]);
    const bool is_float = constant != nullptr && !constant->int8_quant();
    return is_float && std::isfinite(constant->RealRange().magnitude()) ? constant : nullptr;
  }

  // False if the factors are alike enough for the plain operator.
  bool EmitWideProduct(const Op& op, const ir::Constant& factors, Quant quant) {
    const TensorId x = Primary(op.inputs[sketch_.constant(op.inputs[1]) == &factors ? 0 : 1]);
    if (!RoundingLosesFactors(factors, QuantOf(x), quant)) return false;
    const std::optional<TensorId> product =
        op.kind == kMul ? MultiplyByConvolution(builder_, target_, x, factors, quant)
                        : std::nullopt;
    if (product) {
      AddVersion(op.output, *product);
    } else {
      Violate(rules::kDerivedNoise, "one scale would lose the smaller of its constant factors");
    }
    return product.has_value();
  }

  using Inputs = decltype(Op::inputs);

  TensorId Emit(Op op, Inputs inputs, Quant quant) {
    Shape shape = sketch_.shape(op.output);
    op.inputs = std::move(inputs);
    if (op.filter) op.filter = MakeRoomForBias(op.filter, QuantOf(op.inputs[0]));
    // At this slope one step below zero already saturates. A steeper one could overflow the kernel.
    if (op.kind == kLeakyRelu)
      op.value = std::min(op.value, 256.0 * quant.scale / QuantOf(op.inputs[0]).scale);
    return builder_.Add(std::move(op), std::move(shape), quant);
  }

  Inputs PrimaryInputs(const Op& op) {
    Inputs inputs;
    for (const TensorId input : op.inputs) inputs.push_back(Primary(input));
    return inputs;
  }

  Inputs InputsIn(const Op& op, Quant quant) {
    Inputs inputs;
    for (const TensorId input : op.inputs) inputs.push_back(Version(input, quant));
    return inputs;
  }

  Quant QuantOf(TensorId quantized) const { return result_.program.quant(quantized); }

  TensorId Find(TensorId id, Quant quant) const {
    const auto& all = versions_[id].all;
    const auto found =
        std::ranges::find_if(all, [&](TensorId version) { return QuantOf(version) == quant; });
    return found == all.end() ? -1 : *found;
  }

  TensorId AddVersion(TensorId id, TensorId version) {
    // Beyond this, looking for an existing version would make a tensor with many readers quadratic.
    constexpr size_t kMaxRemembered = 16;
    if (versions_[id].all.size() < kMaxRemembered) versions_[id].all.push_back(version);
    return version;
  }

  void SetPrimary(TensorId id, TensorId version) {
    versions_[id].primary = AddVersion(id, version);
  }

  void SetDerived(const Op& op, TensorId version) {
    SetPrimary(op.output, version);
    NoteRounding(op, version);
  }

  TensorId Primary(TensorId id) {
    if (versions_[id].primary < 0) SetPrimary(id, QuantizeConstant(*sketch_.constant(id)));
    return versions_[id].primary;
  }

  TensorId Version(TensorId id, Quant quant) {
    if (const TensorId found = Find(id, quant); found >= 0) return found;
    if (const ir::Constant* constant = sketch_.constant(id)) {
      return AddVersion(id, result_.program.AddConstant(constant->Quantized(quant)));
    }
    result_.requantizes = true;
    if (level_ < rules::kRequantization.level) {
      Violate(rules::kRequantization, "a tensor has ", ToString(QuantOf(Primary(id))),
              ", and is needed with ", ToString(quant));
    }
    return AddVersion(id, builder_.Requantize(Primary(id), quant));
  }

  TensorId QuantizeConstant(const ir::Constant& constant) {
    if (constant.int8_quant()) return result_.program.AddConstant(constant);
    const Interval range = constant.RealRange();
    if (!std::isfinite(range.magnitude())) {
      Violate(rules::kNotFinite, "a constant operand has an infinity or a NaN");
      return result_.program.AddTensor(constant.shape(), Quant{});
    }
    // Zero is exact at any scale, and a tiny one takes no precision from an addition's other
    // operand.
    const Quant quant = range.magnitude() == 0 ? Quant{0x1p-40F, 0} : Quant::Covering(range);
    const TensorId id = result_.program.AddConstant(constant.Quantized(quant));
    if (range.lo != range.hi) MarkRounded(id);
    return id;
  }

  Quant Derive(Interval range) {
    if (range.magnitude() < std::numeric_limits<float>::max()) return Quant::Covering(range);
    Violate(rules::kDerivedNoise, "its range cannot be bounded");
    return {};
  }

  void NoteRounding(const Op& op, TensorId version) {
    if (demands_[op.output].feeds_arithmetic && level_ < rules::kFloatStretch.level) {
      Violate(rules::kFloatStretch, "its result is read in float");
    }
    MarkRounded(version);
  }

  void MarkRounded(TensorId version) {
    rounded_.resize(result_.program.tensors.size());
    if (rounded_[version]) return;
    rounded_[version] = true;
    result_.roundings.push_back(
        {source_, QuantOf(version), result_.program.constant(version) != nullptr});
  }

  void CheckNoise() {
    if (result_.roundings.empty()) return;
    rounded_.resize(result_.program.tensors.size());
    const double ratio = AddedNoiseRatio(result_.program, rounded_);
    if (ratio <= kMaxAddedNoiseRatio) return;
    source_ = std::ranges::max(result_.roundings, {}, [](const Rounding& r) {
                return r.quant.scale;
              }).node;
    Violate(rules::kDerivedNoise,
            absl::StrFormat("it would be about %.1f times as large, and %.0f is the limit", ratio,
                            kMaxAddedNoiseRatio));
  }

  template <typename... Parts>
  void Violate(const Rule& rule, const Parts&... actual) {
    violations_.push_back({source_, &rule, absl::StrCat(actual...)});
  }

  const ir::Program& sketch_;
  const Target& target_;
  const RewriteLevel level_;
  std::vector<Violation>& violations_;
  const std::vector<Demand> demands_;
  std::vector<Versions> versions_;
  QuantizedProgram result_;
  ir::Builder builder_;
  std::vector<bool> rounded_;
  NodeId source_ = kNoNode;
};

}  // namespace

QuantizedProgram Quantize(const ir::Program& sketch, const Target& target, RewriteLevel level,
                          std::vector<Violation>& violations) {
  return Quantizer(sketch, target, level, violations).Run();
}

}  // namespace nforge::core
