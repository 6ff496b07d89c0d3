#include "core/passes/quantize/demands.h"

#include <cmath>

#include "core/passes/quantize/ranges.h"

namespace nforge::core {
namespace {

using ir::Interval;
using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

// An operator is repeated for each quantization that is wanted of it, up to this many.
constexpr size_t kMaxVersions = 3;

// Beyond these, the 8-bit results of sigmoid and tanh no longer change.
constexpr Interval kSigmoidInputs = {-6.24, 6.24};
constexpr Interval kTanhInputs = {-3.12, 3.12};

class DemandAnalysis {
 public:
  explicit DemandAnalysis(const ir::Program& sketch)
      : sketch_(sketch), demands_(sketch.tensors.size()), ranges_(sketch) {}

  std::vector<Demand> Run() && {
    for (auto op = sketch_.ops.rbegin(); op != sketch_.ops.rend(); ++op) Visit(*op);
    return std::move(demands_);
  }

 private:
  bool IsOpen(TensorId id) const {
    return !sketch_.tensors[id].quant && sketch_.constant(id) == nullptr;
  }

  void WantExact(TensorId id, ir::Quant quant) {
    auto& exact = demands_[id].exact;
    if (!IsOpen(id) || std::ranges::count(exact, quant) > 0) return;
    if (exact.size() == kMaxVersions) return WantRange(id, quant.range(), false);
    exact.push_back(quant);
  }

  void WantRange(TensorId id, Interval range, bool arithmetic) {
    if (!IsOpen(id)) return;
    Demand& demand = demands_[id];
    demand.range = demand.range.Union(range.Clamp(ranges_.RangeOf(id)));
    demand.feeds_arithmetic |= arithmetic;
  }

  void Visit(const Op& op) {
    if (op.kind == kRequantize) return WantExact(op.inputs[0], sketch_.quant(op.output));
    Demand& demand = demands_[op.output];
    if (!demand.any()) return;
    const bool costly = op.filter || op.kind == kBatchMatMul || op.kind == kAttention;
    if (costly && (demand.exact.size() > 1 || demand.needs_range())) {
      for (const ir::Quant quant : demand.exact) WantRange(op.output, quant.range(), false);
      demand.exact.clear();
    }
    if (std::ranges::none_of(op.inputs, [this](TensorId id) { return IsOpen(id); })) return;
    if (SelectsValues(op.kind)) {
      for (const TensorId input : op.inputs) {
        for (const ir::Quant quant : demand.exact) WantExact(input, quant);
        if (demand.needs_range())
          WantRange(input, op.bounds.Clamp(demand.range), demand.feeds_arithmetic);
      }
    } else if (const std::optional<Scaling> scaling = AsScaling(sketch_, op)) {
      for (const ir::Quant quant : demand.exact)
        WantExact(scaling->input, scaling->InputFor(quant));
      if (!demand.needs_range()) return;
      WantRange(
          scaling->input,
          Interval::Between(demand.range.lo / scaling->factor, demand.range.hi / scaling->factor),
          demand.feeds_arithmetic);
    } else {
      Interval needed = demand.range;
      for (const ir::Quant quant : demand.exact) needed = needed.Union(quant.range());
      for (size_t i = 0; i < op.inputs.size(); ++i)
        WantRange(op.inputs[i], InputsThatMatter(op, i, needed), true);
    }
  }

  // The values of an operand outside which the result is outside `needed` anyway.
  Interval InputsThatMatter(const Op& op, size_t operand, Interval needed) {
    if (op.kind == kSigmoid) return kSigmoidInputs;
    if (op.kind == kTanh) return kTanhInputs;
    if (op.kind == kLeakyRelu && op.value > 0) {
      return {std::min(needed.lo, 0.0) / std::min(op.value, 1.0), std::max(needed.hi, 0.0)};
    }
    if (op.kind != kAdd && op.kind != kSub) return {};
    const Interval other = ranges_.RangeOf(op.inputs[1 - operand]);
    if (!std::isfinite(other.magnitude())) return {};
    if (op.kind == kAdd) return {needed.lo - other.hi, needed.hi - other.lo};
    if (operand == 0) return {needed.lo + other.lo, needed.hi + other.hi};
    return {other.lo - needed.hi, other.hi - needed.lo};
  }

  const ir::Program& sketch_;
  std::vector<Demand> demands_;
  RangeAnalysis ranges_;
};

}  // namespace

std::vector<Demand> ComputeDemands(const ir::Program& sketch) {
  return DemandAnalysis(sketch).Run();
}

ir::Quant Scaling::OutputFor(ir::Quant in) const {
  // A negative factor mirrors the stored values: q becomes -1 - q.
  return {static_cast<float>(in.scale * std::abs(factor)),
          factor > 0 ? in.zero_point : -1 - in.zero_point};
}

std::optional<Scaling> AsScaling(const ir::Program& sketch, const Op& op) {
  if (op.kind != kMul && op.kind != kSub) return std::nullopt;
  const size_t fixed = sketch.constant(op.inputs[0]) != nullptr ? 0 : 1;
  const ir::Constant* constant = sketch.constant(op.inputs[fixed]);
  if (constant == nullptr) return std::nullopt;
  const Interval range = constant->RealRange();
  if (range.lo != range.hi) return std::nullopt;
  if (op.kind == kMul && std::isnormal(range.lo)) return Scaling{op.inputs[1 - fixed], range.lo};
  if (op.kind == kSub && fixed == 0 && range.lo == 0) return Scaling{op.inputs[1], -1};
  return std::nullopt;
}

}  // namespace nforge::core
