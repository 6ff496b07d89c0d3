#include <algorithm>
#include <map>
#include <utility>

#include "core/quantizer/rewrites/choose_factors.h"
#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

class Equalizer {
 public:
  Equalizer(FloatModel& model, const Factors& factors, const ChannelStatistics& statistics,
            std::vector<double> values)
      : model_(model), factors_(factors), statistics_(statistics), values_(std::move(values)) {
    const std::vector<std::vector<int>> readers = ReadersOf(model.program);
    for (const auto& [chain, gate] : factors.gated) {
      if (!HasFactors(chain->source)) continue;
      const bool is_only_reader = std::ranges::all_of(readers[chain->source], [chain](int reader) {
        return std::ranges::count(chain->ops, reader) > 0;
      });
      gates_[chain->result] = {chain->source, gate, is_only_reader};
    }
  }

  TensorId Replace(ir::Builder& b, const Op& op) {
    if (const auto gated = gates_.find(op.output); gated != gates_.end())
      return WithGate(b, gated->second);
    if (!HasFactors(op.output) && (!op.filter || !HasFactors(op.inputs[0]))) return -1;
    Op copy = op;
    if (IsNorm(op.kind)) {
      model_.notes(op.inputs[0]).divisors = Along(op.inputs[0], 3);
    } else if (IsLayer(op)) {
      copy.filter = Rescaled(op);
    } else if (IsLookup(model_, op)) {
      const Shape table = b.shape(op.inputs[0]);
      const std::vector<double> divisors = Along(op.output, Rank(b.shape(op.output)) - 1);
      std::vector<float> values = FloatsOf(*b.constant(op.inputs[0]));
      for (size_t first = 0; first < values.size(); first += divisors.size()) {
        for (size_t c = 0; c < divisors.size(); ++c)
          values[first + c] /= static_cast<float>(divisors[c]);
      }
      copy.inputs[0] = b.program().AddConstant(FloatConstant(table, values));
    } else if (op.kind == kAdd || op.kind == kSub || op.kind == kMaximum || op.kind == kMinimum ||
               op.kind == kConcat) {
      for (TensorId& input : copy.inputs) {
        // A constant that is joined along the channels has none of their factors.
        if (b.constant(input) != nullptr &&
            (op.kind != kConcat || factors_.of[op.output].shape()[op.axes[0]] == 1))
          input = Divided(b, input, factors_.of[op.output]);
      }
    }
    return b.Add(std::move(copy), b.shape(op.output));
  }

  void NoteDivisors(TensorId id) const {
    model_.notes(id).is_equalized = HasFactors(id);
    Twin& twin = model_.notes(id).twin;
    if (twin.node == kNoNode || !HasFactors(id)) return;
    // They repeat outside the first and the last axis that they vary along.
    const Shape &varying = factors_.of[id].shape(), &whole = model_.shape(id);
    Shape period = varying;
    int end = Rank(whole);
    while (end > 0 && varying[end - 1] == 1) --end;
    for (int axis = 1; axis < end; ++axis) {
      if (Product(varying, 0, axis) > 1) period[axis] = whole[axis];
    }
    twin.run = Product(whole, end, Rank(whole));
    if (constexpr int64_t kMaxDivisors = 1 << 14; NumElements(period) > kMaxDivisors) {
      twin = {};
      return;
    }
    for (const int factor : factors_.of[id].Spread(period))
      twin.divisors.push_back(static_cast<float>(values_[factor]));
  }

 private:
  struct Gated {
    TensorId source = -1;
    Gate gate = Gate::kSigmoid;
    bool is_only_reader = false;
  };

  bool HasFactors(TensorId id) const {
    return std::ranges::any_of(factors_.of[id].numbers(),
                               [this](int factor) { return values_[factor] != 1; });
  }

  std::vector<double> Along(TensorId id, int axis) const {
    std::vector<double> values;
    for (const int factor :
         factors_.of[id].OnlyAlong(axis).value_or(std::vector(model_.shape(id)[axis], 0)))
      values.push_back(values_[factor]);
    return values;
  }

  TensorId Divided(ir::Builder& b, TensorId constant, const ChannelMap& channels) const {
    std::vector<double> reciprocals;
    for (const int factor : channels.numbers()) reciprocals.push_back(1 / values_[factor]);
    return b.Binary(
        kMul, constant,
        b.program().AddConstant(ir::Constant::FromReals(channels.shape(), reciprocals)));
  }

  std::shared_ptr<const ir::Filter> Rescaled(const Op& layer) const {
    const Shape& shape = layer.filter->weights.shape();
    const std::vector<double> in = Along(layer.inputs[0], kChannelAxis),
                              out = Along(layer.output, kChannelAxis);
    std::vector<float> weights = FloatsOf(layer.filter->weights);
    std::vector<double> biases = layer.filter->bias;
    const int64_t taps = Product(shape, 2, Rank(shape));
    float* weight = weights.data();
    for (int64_t feature = 0; feature < shape[0]; ++feature) {
      biases[feature] /= out[feature];
      const double* factors =
          &in[layer.kind == kDepthwiseConv ? feature / (shape[0] / std::ssize(in)) : 0];
      for (int64_t c = 0; c < shape[1]; ++c) {
        const auto gain = static_cast<float>(factors[c] / out[feature]);
        for (int64_t tap = 0; tap < taps; ++tap) *weight++ *= gain;
      }
    }
    return std::make_shared<const ir::Filter>(
        ir::Filter{FloatConstant(shape, weights), std::move(biases)});
  }

  TensorId WithGate(ir::Builder& b, const Gated& gated) {
    const Shape& channels = factors_.of[gated.source].shape();
    const auto axis = static_cast<int>(std::ranges::max_element(channels) - channels.begin());
    const std::vector<double> divisors = Along(gated.source, axis);
    if (gated.is_only_reader) {
      // No channel needs a value below the flat part of its activation.
      constexpr double kFloorRoom = 2;
      double& floor = model_.notes(gated.source).floor = 0;
      const std::vector<Moments>& moments = statistics_.channels[gated.source];
      for (size_t c = 0; c < divisors.size(); ++c)
        floor =
            std::min(floor, std::max(FlatBelow(gated.gate), moments.size() == divisors.size()
                                                                ? moments[c].range().lo * kFloorRoom
                                                                : -ir::kInfinity) /
                                divisors[c]);
    }
    return b.Binary(kMul, gated.source,
                    SpellGate(model_, b, gated.gate, gated.source, axis, divisors));
  }

  FloatModel& model_;
  const Factors& factors_;
  const ChannelStatistics& statistics_;
  const std::vector<double> values_;
  std::map<TensorId, Gated> gates_;
};

}  // namespace

void Equalize(FloatModel& model, std::span<const Chain> chains, const Factors& factors,
              const ChannelStatistics& statistics) {
  ChosenFactors chosen = ChooseFactors(model, chains, factors, statistics);
  for (const auto& [id, room] : chosen.rooms) model.notes(id).room = room;
  Equalizer equalizer(model, factors, statistics, std::move(chosen.values));
  for (const Op& op : model.program.ops) equalizer.NoteDivisors(op.output);
  Rewrite(model,
          [&equalizer](ir::Builder& b, const Op& op, int) { return equalizer.Replace(b, op); });
}

}  // namespace nforge::core::quantizer
