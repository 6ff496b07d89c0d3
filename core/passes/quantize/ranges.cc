#include "core/passes/quantize/ranges.h"

#include <cmath>

namespace nforge::core {
namespace {

using ir::Interval;
using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

void Include(Interval& range, double value) {
  if (!std::isnan(value)) range = range.Union({value, value});
}

// Every other pointwise operator than kFunction is monotonic between these points.
std::array<double, 4> TurningPoints(Interval range) {
  return {range.lo, range.hi, range.Clamp(0), range.Clamp(-1.5)};
}

Interval PointwiseRange(const Op& op, Interval a, Interval b) {
  Interval range = Interval::Empty();
  if (op.kind == kFunction) {
    if (!std::isfinite(a.magnitude())) return {};
    // Its operand will be rounded to far fewer values than these.
    constexpr int kSamples = 1024;
    for (int i = 0; i <= kSamples; ++i)
      Include(range, Evaluate(op, std::lerp(a.lo, a.hi, static_cast<double>(i) / kSamples)));
    Include(range, Evaluate(op, a.Clamp(0)));
    return range;
  }
  for (const double x : TurningPoints(a)) {
    for (const double y : TurningPoints(b)) Include(range, Evaluate(op, x, y));
  }
  return range;
}

Interval FilterRange(const ir::Filter& filter, Interval input) {
  input = input.Union({0, 0});  // Padding.
  const std::vector<double> weights = filter.weights.Reals();
  const size_t per_channel = weights.size() / filter.bias.size();
  Interval range = Interval::Empty();
  for (size_t channel = 0; channel < filter.bias.size(); ++channel) {
    Interval sum = {filter.bias[channel], filter.bias[channel]};
    for (const double weight : std::span(weights).subspan(channel * per_channel, per_channel)) {
      if (weight == 0) continue;
      const Interval term = Interval::Between(weight * input.lo, weight * input.hi);
      sum = {sum.lo + term.lo, sum.hi + term.hi};
    }
    range = range.Union(sum);
  }
  return range;
}

}  // namespace

Interval RangeAnalysis::RangeOf(TensorId id) {
  is_known_.resize(program_.tensors.size());
  ranges_.resize(program_.tensors.size());
  tables_.resize(program_.tensors.size());
  LookAt(id);
  while (!is_known_[id] && next_op_ < program_.ops.size()) {
    const Op& op = program_.ops[next_op_++];
    if (program_.tensors[op.output].quant) continue;
    for (const TensorId input : op.inputs) LookAt(input);
    const Interval range = Tabulate(op) ? TableRange(op.output) : OpRange(op);
    ranges_[op.output] = range.empty() ? Interval{} : range;
    is_known_[op.output] = true;
  }
  return ranges_[id];
}

void RangeAnalysis::LookAt(TensorId id) {
  if (is_known_[id]) return;
  if (program_.constant(id) != nullptr) {
    ranges_[id] = program_.constant(id)->RealRange();
    is_known_[id] = true;
  } else if (program_.tensors[id].quant) {
    ranges_[id] = program_.quant(id).range();
    tables_[id].source = id;
    is_known_[id] = true;
  }
}

bool RangeAnalysis::IsScalar(TensorId id) const {
  return program_.constant(id) != nullptr && ranges_[id].lo == ranges_[id].hi;
}

double RangeAnalysis::Entry(TensorId id, int index) const {
  if (IsScalar(id)) return ranges_[id].lo;
  return tables_[id].values.empty() ? program_.quant(id).Real(index - 128)
                                    : tables_[id].values[index];
}

bool RangeAnalysis::Tabulate(const Op& op) {
  if (!IsPointwise(op.kind)) return false;
  const TensorId a = op.inputs.front(), b = op.inputs.back();
  const TensorId source = tables_[IsScalar(a) ? b : a].source;
  if (source < 0 || !(IsScalar(b) || tables_[b].source == source)) return false;
  Table& table = tables_[op.output];
  table.source = source;
  for (int i = 0; i < 256; ++i) table.values.push_back(Evaluate(op, Entry(a, i), Entry(b, i)));
  return true;
}

Interval RangeAnalysis::TableRange(TensorId id) const {
  Interval range = Interval::Empty();
  for (const double value : tables_[id].values) Include(range, value);
  return range;
}

Interval RangeAnalysis::OpRange(const Op& op) const {
  const Interval a = ranges_[op.inputs.front()], b = ranges_[op.inputs.back()];
  const Shape& in = program_.shape(op.inputs.front());
  const auto times = [](Interval range, int64_t n) {
    return Interval{range.lo * static_cast<double>(n), range.hi * static_cast<double>(n)};
  };
  if (IsPointwise(op.kind)) return PointwiseRange(op, a, b);
  if (IsNorm(op.kind)) {
    const double most = std::sqrt(in[1] * in[3]);
    return FilterRange(*op.filter, {-most, most});
  }
  if (op.kind == kAttention) return ranges_[op.inputs[2]];
  if (op.filter) return FilterRange(*op.filter, a);
  if (op.kind == kBatchMatMul) return times(PointwiseRange({.kind = kMul}, a, b), in.back());
  if (op.kind == kSum) return times(a, NumElements(in) / NumElements(program_.shape(op.output)));
  if (op.kind == kSoftmax || op.kind == kMaskedSoftmax) return {0, 1};
  Interval range = a;
  for (const TensorId input : op.inputs) range = range.Union(ranges_[input]);
  if (op.kind == kPad) Include(range, op.value);
  return range;
}

}  // namespace nforge::core
