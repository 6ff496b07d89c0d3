#include "core/quantizer/ranges.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "core/base/disjoint_sets.h"

namespace nforge::core::quantizer {
namespace {

// An edge that clips no sample lies this far beyond them.
constexpr double kLeastRoom = 1.05;

ir::Quant Covering(Interval range, bool is_symmetric) {
  // A tensor that was 0 on all samples may not stay so.
  if (!std::isnormal(static_cast<float>(range.magnitude() / 255))) range = {-1, 1};
  return is_symmetric ? ir::Quant{static_cast<float>(range.magnitude() / 127), 0}
                      : ir::Quant::Covering(range);
}

double NoiseOfSteps(const Extremes& values, double width) {
  return values.nonzero() * width * width / (255 * 255 * 12);
}

class RangeChooser {
 public:
  RangeChooser(const Calibrated& calibrated, const Placement& in_float)
      : model_(calibrated.model),
        program_(model_.program),
        calibrated_(calibrated),
        in_float_(in_float),
        producers_(program_.Producers()),
        readers_(ReadersOf(program_)),
        around_(program_),
        sets_(program_.tensors.size()),
        members_(program_.tensors.size()),
        needed_(program_.tensors.size(), Interval::Empty()),
        quants_(program_.tensors.size()) {}

  std::vector<Interval> Needed() && {
    FindNeededValues();
    return std::move(needed_);
  }

  std::vector<Binding> Bindings() && {
    FindSets();
    std::vector<Binding> bindings;
    for (TensorId id = 0; id < std::ssize(members_); ++id) {
      const Set& set = SetOf(id);
      const TensorId source = set.sources.size() == 1 && !set.is_symmetric &&
                                      set.also.magnitude() == 0 && rounding(id) != Rounding::kForced
                                  ? set.sources[0]
                                  : id;
      bindings.push_back(
          {sets_.Find(id), set.is_symmetric,
           rounding(source) == Rounding::kForced ? FixedQuant(source) : std::nullopt});
    }
    return bindings;
  }

  Quants Run() && {
    FindSets();
    for (const ir::Port& port : program_.inputs) Resolve(port.tensor);
    for (const Op& op : program_.ops) Resolve(op.output);
    return std::move(quants_);
  }

 private:
  void FindSets() {
    FindNeededValues();
    for (const ir::Port& port : program_.inputs) Start(port.tensor);
    for (size_t position = 0; position < program_.ops.size(); ++position)
      Join(program_.ops[position], in_float_[position]);
    // The application can then pass a state on as it is.
    for (const auto& [input, output] : model_.states) {
      if (model_.IsActivation(program_.outputs[output].tensor))
        Merge(program_.inputs[input].tensor, program_.outputs[output].tensor);
    }
    for (const ir::Port& port : program_.outputs) SetOf(port.tensor).is_output = true;
    FindSymmetricSets();
  }

  // Tensors that have the same parameters.
  struct Set {
    // Those whose values it must hold. They need not be in it.
    std::vector<TensorId> sources;
    // Constants and padding.
    Interval also = {0, 0};
    bool is_symmetric = false, is_computed_with = false, is_output = false;
    std::optional<ir::Quant> quant;
  };

  Set& SetOf(TensorId id) { return members_[sets_.Find(id)]; }
  Rounding rounding(TensorId id) const { return calibrated_.roundings[id]; }
  const Extremes* extremes(TensorId id) const { return calibrated_.statistics.extremes[id].get(); }

  void FindNeededValues() {
    for (const ir::Port& port : program_.outputs) needed_[port.tensor] = {};
    // Even one that nothing reads shares its range with its next value.
    for (const auto& [input, output] : model_.states) needed_[program_.inputs[input].tensor] = {};
    std::vector<const Chain*> chain_of(program_.ops.size());
    for (const Chain& chain : calibrated_.chains) {
      if (!chain.is_one_function && chain.ops.size() > 1 && !GateOf(program_, chain)) continue;
      for (const int position : chain.ops) chain_of[position] = &chain;
    }
    for (int position = static_cast<int>(program_.ops.size()) - 1; position >= 0; --position) {
      const Op& op = program_.ops[position];
      Interval& own = needed_[op.output];
      own.lo = std::max(own.lo, std::min(model_.notes(op.output).floor, own.hi));
      for (const TensorId input : op.inputs) {
        Interval needed;
        if (op.kind == kClamp || (SelectsValues(op.kind) && !in_float_[position])) {
          needed = op.bounds.Clamp(own);
        } else if (const auto scaling = AsScaling(program_, op)) {
          needed = Interval::Between(own.lo / scaling->second, own.hi / scaling->second);
        } else if (const Chain* chain = chain_of[position];
                   chain != nullptr && input == chain->source && !in_float_[position]) {
          needed = InputsThatMatter(program_, *chain, SeenValues(input));
        }
        needed_[input] = needed_[input].Union(needed);
      }
    }
  }

  // At least what a tensor held on the samples.
  Interval SeenValues(TensorId id) const {
    for (int steps = 0; extremes(id) == nullptr && producers_[id] >= 0 && steps < 16; ++steps) {
      const Op& op = program_.ops[producers_[id]];
      if (op.inputs.size() != 1) break;
      id = op.inputs[0];
    }
    return extremes(id) != nullptr ? extremes(id)->range() : Interval{-100, 100};
  }

  void Start(TensorId id) {
    SetOf(id).sources = {id};
    NoteReaders(id);
  }

  void NoteReaders(TensorId id) {
    SetOf(id).is_computed_with |= std::ranges::any_of(readers_[id], [this](int reader) {
      return reader == kOutside || !SelectsValues(program_.ops[reader].kind);
    });
  }

  void AddValuesOf(TensorId from, TensorId to) {
    if (sets_.Find(from) == sets_.Find(to)) return;
    Set &source = SetOf(from), &target = SetOf(to);
    target.sources.insert(target.sources.end(), source.sources.begin(), source.sources.end());
    target.also = target.also.Union(source.also);
  }

  void Merge(TensorId a, TensorId b) {
    if (sets_.Find(a) == sets_.Find(b)) return;
    if (sets_.Find(a) > sets_.Find(b)) std::swap(a, b);
    AddValuesOf(b, a);
    SetOf(a).is_computed_with |= std::exchange(SetOf(b), {}).is_computed_with;
    sets_.Join(a, b);
  }

  Interval RangeOfSource(TensorId id) const {
    if (const std::optional<Interval>& within = model_.notes(id).within) return *within;
    return extremes(id) != nullptr ? needed_[id].Clamp(extremes(id)->range()) : Interval{0, 0};
  }

  Interval RangeOf(const Set& set) const {
    Interval range = set.also;
    for (const TensorId source : set.sources) range = range.Union(RangeOfSource(source));
    return range;
  }

  void Join(const Op& op, bool in_float) {
    const bool shares = rounding(op.output) == Rounding::kShared ||
                        (op.kind == kPad && rounding(op.output) == Rounding::kInside);
    if (!shares || (model_.notes(op.output).within && op.kind == kClamp)) return Start(op.output);
    if (op.kind == kPad && std::isfinite(op.value))
      SetOf(op.output).also = Interval{op.value, op.value}.Union({0, 0});
    if (op.kind == kClamp) SetOf(op.output).also = op.bounds.Clamp(Interval{0, 0}).Union({0, 0});
    double widest = 0;
    for (const TensorId input : op.inputs) {
      if (const ir::Constant* constant = program_.constant(input))
        SetOf(op.output).also =
            SetOf(op.output).also.Union(needed_[op.output].Clamp(constant->RealRange()));
      if (op.inputs.size() > 1) widest = std::max(widest, RangeOf(SetOf(input)).magnitude());
    }
    for (const TensorId input : op.inputs) {
      if (program_.constant(input) != nullptr) continue;
      // An operand that others compute with is not made much coarser for the sake of a join.
      const bool stays_apart = in_float || (op.inputs.size() > 1 && SetOf(input).is_computed_with &&
                                            RangeOf(SetOf(input)).magnitude() < widest / 2);
      stays_apart ? AddValuesOf(input, op.output) : Merge(input, op.output);
    }
    NoteReaders(op.output);
  }

  // The NPU's matrix product has no zero points.
  void FindSymmetricSets() {
    for (int position = static_cast<int>(program_.ops.size()) - 1; position >= 0; --position) {
      const Op& op = program_.ops[position];
      const bool passes = rounding(op.output) == Rounding::kScaled && SetOf(op.output).is_symmetric;
      if (in_float_[position] || (op.kind != kBatchMatMul && !passes)) continue;
      // The compiler multiplies a softmax's result in two halves, which keeps its eighth bit.
      for (const TensorId input : op.inputs)
        SetOf(input).is_symmetric |= !IsProbability(SetOf(input));
    }
  }

  bool IsProbability(const Set& set) const {
    if (set.sources.size() != 1 || producers_[set.sources[0]] < 0) return false;
    return program_.ops[producers_[set.sources[0]]].kind == kSoftmax ||
           model_.notes(set.sources[0]).within == Interval{0, 1};
  }

  // Parameters that do not come from the samples.
  std::optional<ir::Quant> FixedQuant(TensorId id) {
    const Op* op =
        producers_[id] >= 0 && !in_float_[producers_[id]] ? &program_.ops[producers_[id]] : nullptr;
    if (op != nullptr && rounding(id) == Rounding::kForced)
      return op->kind == kTanh ? ir::Quant{1.0F / 128, 0} : ir::Quant{1.0F / 256, -128};
    if (const std::optional<Interval>& within = model_.notes(id).within)
      return Covering(*within, SetOf(id).is_symmetric);
    if (op == nullptr)
      return producers_[id] >= 0 ? QuantOfStored(model_, program_.ops[producers_[id]])
                                 : std::nullopt;
    const auto scaling =
        rounding(id) == Rounding::kScaled ? AsScaling(program_, *op) : std::nullopt;
    const std::optional<ir::Quant> in = scaling ? quants_[scaling->first] : std::nullopt;
    if (!scaling || !in) return std::nullopt;
    // A negative factor mirrors the stored values.
    return ir::Quant{static_cast<float>(in->scale * std::abs(scaling->second)),
                     scaling->second > 0 ? in->zero_point : -1 - in->zero_point};
  }

  // A result may be all but 0, as the means of centred rows are. Steps far below those of the sum
  // that it comes from would hold nothing more, and would overflow the kernel.
  float LeastScale(TensorId id) const {
    if (producers_[id] < 0 || in_float_[producers_[id]]) return 0;
    const Op& op = program_.ops[producers_[id]];
    const auto step = [this](TensorId x) { return quants_[x].value_or(ir::Quant{0}).scale; };
    if (IsLayer(op))
      return step(op.inputs[0]) *
             static_cast<float>(op.filter->weights.RealRange().magnitude() / 127) / 2;
    return op.kind == kMul || op.kind == kBatchMatMul ? step(op.inputs[0]) * step(op.inputs[1]) / 2
                                                      : 0;
  }

  void Resolve(TensorId id) {
    if (rounding(id) == Rounding::kNone || rounding(id) == Rounding::kInside) return;
    Set& set = SetOf(id);
    if (!set.quant && set.sources.size() == 1) {
      set.quant = FixedQuant(set.sources[0]);
      if (set.quant && ((set.is_symmetric && set.quant->zero_point != 0) ||
                        !set.quant->range().Contains(set.also, set.quant->scale)))
        set.quant.reset();
    }
    if (!set.quant) {
      set.quant = Covering(BestRange(set), set.is_symmetric);
      set.quant->scale = std::max(set.quant->scale, LeastScale(id));
    }
    const bool is_dictated = rounding(id) == Rounding::kForced ||
                             (producers_[id] >= 0 && program_.ops[producers_[id]].kind == kOpaque);
    quants_[id] = (is_dictated ? FixedQuant(id) : std::nullopt).value_or(*set.quant);
  }

  Interval BestRange(const Set& set) const {
    const Interval all = RangeOf(set);
    Interval kept = set.also, needed = Interval::Empty();
    double room = 1;
    for (const TensorId source : set.sources) {
      needed = needed.Union(needed_[source]);
      room = std::max(room, model_.notes(source).room);
      if (model_.notes(source).within || extremes(source) == nullptr)
        kept = kept.Union(RangeOfSource(source));
    }
    const auto error = [&](Interval range) {
      double sum = 0;
      for (const TensorId source : set.sources) {
        if (extremes(source) == nullptr) continue;
        // New samples reach further than these, and a transformer's few huge values steer all its
        // tokens.
        sum += NoiseOfSteps(*extremes(source),
                            set.is_symmetric ? 2 * range.magnitude() : range.hi - range.lo) +
               (around_.is_after_product[source] ? 10 : 1.5) *
                   extremes(source)->ClippingError(range, needed_[source]);
      }
      return sum;
    };
    Interval best = all;
    double least = error(all);
    // The greatest scores are what an output is for.
    for (int round = 0; !set.is_output && room == 1 && round < 4; ++round) {
      const Interval start = best;
      double part = 1;
      for (int step = 0; step < 80; ++step, part *= 0.96) {
        Interval range =
            round % 2 == 0 ? Interval{start.lo, all.hi * part} : Interval{all.lo * part, start.hi};
        if (set.is_symmetric)
          range = Interval{-all.magnitude() * part, all.magnitude() * part}.Clamp(all);
        range = range.Union(kept);
        if (const double own = error(range); own < least)
          std::tie(least, best) = std::pair(own, range);
      }
    }
    const auto widened = [&](double edge, double seen) {
      return edge == seen ? needed.Union(all).Clamp(Bounded(set, edge * std::max(room, kLeastRoom)))
                          : edge;
    };
    return {widened(best.lo, all.lo), widened(best.hi, all.hi)};
  }

  // The nearest value that a source can have at all.
  double Bounded(const Set& set, double value) const {
    Interval possible = set.also;
    for (const TensorId source : set.sources) {
      const Op* op = producers_[source] >= 0 ? &program_.ops[producers_[source]] : nullptr;
      const bool is_known = model_.notes(source).within || rounding(source) == Rounding::kForced;
      possible = possible.Union(
          is_known ? RangeOfSource(source)
                   : (op != nullptr && op->kind == kClamp ? op->bounds : Interval()));
    }
    return possible.Clamp(value);
  }

  const FloatModel& model_;
  const ir::Program& program_;
  const Calibrated& calibrated_;
  const Placement& in_float_;
  const std::vector<int> producers_;
  const std::vector<std::vector<int>> readers_;
  const Surroundings around_;
  DisjointSets sets_;
  std::vector<Set> members_;
  std::vector<Interval> needed_;
  Quants quants_;
};

}  // namespace

Quants ChooseRanges(const Calibrated& calibrated, const Placement& in_float) {
  return RangeChooser(calibrated, in_float).Run();
}

std::vector<Interval> NeededValues(const Calibrated& calibrated, const Placement& in_float) {
  return RangeChooser(calibrated, in_float).Needed();
}

std::vector<Binding> FindBindings(const Calibrated& calibrated, const Placement& in_float) {
  return RangeChooser(calibrated, in_float).Bindings();
}

double RoundingNoise(const Calibrated& calibrated, TensorId id, ir::Quant quant) {
  const Extremes& values = *calibrated.statistics.extremes[id];
  return NoiseOfSteps(values, 255.0 * quant.scale) / values.count();
}

std::optional<ir::Quant> QuantOfStored(const FloatModel& model, const Op& op) {
  if (IsLookup(model, op) && !model.graph[op.source].keep_float) {
    // Any row may be picked, whichever the samples have.
    const Interval range = model.program.constant(op.inputs[0])->RealRange();
    if (range.magnitude() < 1e20) return Covering(range, false);
  }
  const DataType type = IsCast(op) ? model.notes(op.inputs[0]).type : DataType::kUnspecified;
  if (type == DataType::kBool) return ir::Quant{1.0F / 255, -128};
  return Is8Bit(type) ? std::optional(ir::Quant{1, type == DataType::kUint8 ? -128 : 0})
                      : std::nullopt;
}

}  // namespace nforge::core::quantizer
