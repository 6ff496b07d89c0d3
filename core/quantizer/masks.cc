#include "core/quantizer/masks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/ir/mask.h"
#include "core/quantizer/model/lift.h"
#include "core/quantizer/model/roundings.h"

namespace nforge::core::quantizer {
namespace {

// All scores of a row that are this far below its largest together weigh less than half a step.
double Negligible(int64_t length) { return std::log(512 * static_cast<double>(length)); }

class MaskFitter {
 public:
  MaskFitter(FloatModel& model, const TensorStatistics& statistics)
      : model_(model),
        program_(model.program),
        statistics_(statistics),
        producers_(program_.Producers()) {}

  void Run() {
    for (const SoftmaxSite& site : FindSoftmaxes(model_)) Fit(site);
    for (const auto& [clamp, depth] : depths_) {
      Op& op = program_.ops[clamp];
      if (depth == 0) {
        model_.notes(op.output) = {};
        op = {.kind = kReshape, .inputs = op.inputs, .output = op.output, .source = op.source};
        continue;
      }
      op.bounds.lo = -depth;
      const Interval kept = statistics_.tops[op.output].unmasked;
      model_.notes(op.output).within = Interval{-depth, kept.empty() ? 0 : std::max(kept.hi, 0.0)};
    }
  }

 private:
  // The position of ClampMasks' operator behind a term, or -1.
  int ClampOf(TensorId term) const {
    while (producers_[term] >= 0 && program_.ops[producers_[term]].kind == kReshape)
      term = program_.ops[producers_[term]].inputs[0];
    return producers_[term] >= 0 && model_.notes(term).in_float &&
                   program_.ops[producers_[term]].kind == kClamp
               ? producers_[term]
               : -1;
  }

  // What a term adds to the scores that it does not hide, and whether it may hide any.
  std::pair<Interval, bool> Describe(TensorId term) const {
    if (const ir::Constant* constant = program_.constant(term)) {
      const std::optional<ir::Mask> mask = ir::Mask::Of(*constant);
      return {{mask ? -mask->span() : 0, 0}, !mask || mask->removed};
    }
    const RowTops& tops = statistics_.tops[term];
    // An input that added nothing on any sample is a mask that had nothing to hide.
    return {tops.unmasked.Union({0, 0}), tops.masks || tops.unmasked.magnitude() == 0};
  }

  // The range of the scores, at the first tensor on their way that was measured.
  Interval RangeOfScores(const SoftmaxSite& site) const {
    TensorId x = site.scores;
    if (!statistics_.extremes[x] && !site.steps.empty() && site.terms[0] < 0 &&
        statistics_.extremes[program_.ops[site.steps[0]].output]) {
      const Op& first = program_.ops[site.steps[0]];
      const double gain = AsScaling(program_, first).value_or(std::pair(-1, 1.0)).second;
      const Interval range = statistics_.extremes[first.output]->range();
      return {range.lo / gain, range.hi / gain};
    }
    while (!statistics_.extremes[x] && producers_[x] >= 0 &&
           program_.ops[producers_[x]].inputs.size() == 1)
      x = program_.ops[producers_[x]].inputs[0];
    return statistics_.extremes[x] ? statistics_.extremes[x]->range() : Interval();
  }

  void Fit(const SoftmaxSite& site) {
    const TensorId input = program_.ops[site.softmax].inputs[0];
    const double negligible = Negligible(program_.shape(input).back());
    double gain = 1;
    // In the units of the scores.
    Interval added = {0, 0};
    bool has_mask = false;
    for (size_t i = 0; i < site.steps.size(); ++i) {
      gain *= AsScaling(program_, program_.ops[site.steps[i]]).value_or(std::pair(-1, 1.0)).second;
      if (site.terms[i] < 0) continue;
      const auto [range, masks] = Describe(site.terms[i]);
      added = {added.lo + range.lo / gain, added.hi + range.hi / gain};
      has_mask |= masks;
      if (const int clamp = ClampOf(site.terms[i]); clamp >= 0) depths_.try_emplace(clamp, 0);
    }
    Interval scores = RangeOfScores(site).Union({0, 0});
    // The softmax cannot see what lies far below the largest score of every row.
    const double floor = statistics_.tops[input].least_top - negligible;
    if (std::isfinite(floor)) scores.lo = std::clamp(floor / gain - added.hi, scores.lo, 0.0);
    if (!has_mask || !(scores.magnitude() < 1e4)) {
      if (std::isfinite(floor)) model_.notes(input).floor = floor;
      if (!has_mask) return;
      // A mask that stays as it is keeps the softmax on the CPU.
      for (const TensorId term : site.terms) {
        if (const int clamp = term >= 0 ? ClampOf(term) : -1; clamp >= 0)
          depths_[clamp] = -kMaskedScore;
      }
      return;
    }
    // One constant term leaves each row a score that it adds nothing to.
    const bool keeps_top =
        std::ranges::count_if(site.terms, [](TensorId term) { return term >= 0; }) == 1 &&
        std::ranges::any_of(site.terms, [this](TensorId term) {
          return term >= 0 && program_.constant(term) != nullptr;
        });
    Narrow(site, scores,
           {scores.lo + (keeps_top ? 0 : added.lo) - negligible / gain, scores.hi + added.hi});
  }

  // The scores have the step of their sum with the terms, so that adding a mask rounds nothing.
  // They end at their own least value, so that a hidden score is always far below the others.
  void Narrow(const SoftmaxSite& site, Interval scores, Interval sums) {
    const double width = sums.hi - sums.lo;
    Interval range = {scores.lo, scores.lo + width};
    model_.notes(site.scores).within = range;
    double gain = 1;
    for (size_t i = 0; i < site.steps.size(); ++i) {
      Op& op = program_.ops[site.steps[i]];
      gain *= AsScaling(program_, op).value_or(std::pair(-1, 1.0)).second;
      const TensorId term = site.terms[i];
      if (term >= 0) range = sums;
      if (op.kind != kReshape)
        model_.notes(op.output).within = Interval{range.lo * gain, range.hi * gain};
      if (term < 0) continue;
      const double depth = (scores.lo + width - sums.lo) * gain;
      if (const ir::Constant* constant = program_.constant(term)) {
        std::ranges::replace(op.inputs, term, program_.AddConstant(Shallow(*constant, depth)));
      } else if (const int clamp = ClampOf(term); clamp >= 0) {
        depths_[clamp] = std::max(depths_[clamp], depth);
      }
    }
  }

  // Each row's greatest value becomes 0, which a softmax cannot tell.
  static ir::Constant Shallow(const ir::Constant& term, double depth) {
    const ir::Constant distinct = term.Compact();
    std::vector<double> values = distinct.Reals();
    const auto length = static_cast<size_t>(distinct.shape().back());
    for (size_t first = 0; first < values.size(); first += length) {
      const std::span<double> row = std::span(values).subspan(first, length);
      const double top = std::ranges::max(row);
      for (double& value : row) value = value == top ? 0 : std::max(value - top, -depth);
    }
    return ir::Constant::FromReals(distinct.shape(), values);
  }

  FloatModel& model_;
  ir::Program& program_;
  const TensorStatistics& statistics_;
  const std::vector<int> producers_;
  // By the position of a clamp. 0 if its term is no mask.
  std::map<int, double> depths_;
};

}  // namespace

void ClampMasks(FloatModel& model) {
  const std::vector<int> producers = model.program.Producers();
  // By the position of an addition: its term, and the tensor that the term is a view of.
  std::map<int, std::pair<TensorId, TensorId>> terms;
  for (const SoftmaxSite& site : FindSoftmaxes(model)) {
    for (size_t i = 0; i < site.steps.size(); ++i) {
      TensorId origin = site.terms[i];
      if (origin < 0 || !model.IsActivation(origin)) continue;
      while (producers[origin] >= 0 && model.program.ops[producers[origin]].kind == kReshape)
        origin = model.program.ops[producers[origin]].inputs[0];
      terms[site.steps[i]] = {site.terms[i], origin};
    }
  }
  std::map<TensorId, TensorId> clamped;
  Rewrite(model, [&](ir::Builder& b, const Op& op, int position) {
    if (!terms.contains(position)) return -1;
    const auto [term, origin] = terms[position];
    if (!clamped.contains(origin))
      model.notes(clamped[origin] = b.Clamp(origin, {kMaskedScore, ir::kInfinity})).in_float = true;
    return b.Binary(kAdd, op.inputs[op.inputs[0] == term ? 1 : 0],
                    b.Reshape(clamped[origin], b.shape(term)));
  });
}

void FitMasks(FloatModel& model, const TensorStatistics& statistics) {
  MaskFitter(model, statistics).Run();
}

}  // namespace nforge::core::quantizer
