#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/quantizer/model/roundings.h"
#include "core/quantizer/rewrites/rewrites.h"

namespace nforge::core::quantizer {
namespace {

// The channels of a layer's result that go to one side of a product, and nowhere else.
struct Feed {
  Op* layer = nullptr;
  // The channel of the layer for each of the tensor's factors.
  std::map<int, int> channels;
};

bool OnlyMoves(const Op& op) {
  return op.kind == kReshape || op.kind == kTranspose || op.kind == kSlice;
}

class Centring {
 public:
  Centring(FloatModel& model, const Factors& factors, ChannelStatistics& statistics)
      : model_(model),
        program_(model.program),
        factors_(factors),
        statistics_(statistics),
        producers_(program_.Producers()),
        readers_(ReadersOf(program_)) {}

  void Visit(const Op& product) {
    const std::optional<Feed> feed = product.kind == kBatchMatMul ? FeedOf(product) : std::nullopt;
    if (!feed) return;
    const Shape& along = factors_.of[product.inputs[1]].shape();
    // Each key gives a column of scores, and a softmax over those ignores what they have in common.
    if (const Op* softmax = ReaderOf(product.output);
        softmax != nullptr && along[2] == 1 &&
        IsRowSoftmax(*softmax, program_.shape(product.output)[2])) {
      Centre(*feed);
      return;
    }
    // A row of probabilities adds up to 1, so what the values have in common can be added
    // afterwards.
    const Op* source = SourceOf(product.inputs[0]);
    Op* next = ReaderOf(product.output);
    if (source == nullptr || along[1] != 1 ||
        !IsRowSoftmax(*source, program_.shape(product.inputs[0])[2]) || next == nullptr ||
        next->kind != kFullyConnected)
      return;
    const std::optional<std::vector<int>> inputs =
        factors_.of[next->inputs[0]].OnlyAlong(kChannelAxis);
    if (!inputs || !std::ranges::all_of(
                       *inputs, [&feed](int factor) { return feed->channels.contains(factor); }))
      return;
    const std::map<int, double> means = Centre(*feed);
    for (size_t i = 0; i < statistics_.channels[product.output].size(); ++i)
      statistics_.channels[product.output][i].Shift(
          -means.at(factors_.of[product.output].numbers()[i]));
    ir::Filter filter = *next->filter;
    const std::vector<float> weights = FloatsOf(filter.weights);
    for (size_t c = 0; c < inputs->size(); ++c) {
      const double mean = means.at((*inputs)[c]);
      for (size_t feature = 0; feature < filter.bias.size(); ++feature)
        filter.bias[feature] += weights[feature * inputs->size() + c] * mean;
    }
    next->filter = std::make_shared<const ir::Filter>(std::move(filter));
  }

 private:
  bool IsRowSoftmax(const Op& op, int64_t length) const {
    const Shape& shape = program_.shape(op.output);
    return op.kind == kSoftmax && op.axes[0] == Rank(shape) - 1 && shape.back() == length;
  }

  const Op* SourceOf(TensorId id) const {
    while (producers_[id] >= 0 && program_.ops[producers_[id]].kind == kReshape)
      id = program_.ops[producers_[id]].inputs[0];
    return producers_[id] >= 0 ? &program_.ops[producers_[id]] : nullptr;
  }

  // The one operator that computes with a product, after views. On the way to a softmax, masks and
  // scales count as views.
  Op* ReaderOf(TensorId id) const {
    bool has_moved = false, has_changed = false;
    for (; readers_[id].size() == 1 && readers_[id][0] != kOutside;
         id = program_.ops[readers_[id][0]].output) {
      Op& op = program_.ops[readers_[id][0]];
      const bool changes = op.kind == kAdd || AsScaling(program_, op);
      if (!changes && op.kind != kReshape && op.kind != kTranspose)
        return (op.kind == kSoftmax ? has_moved : has_changed) ? nullptr : &op;
      has_changed |= changes;
      has_moved |= op.kind == kTranspose;
    }
    return nullptr;
  }

  std::optional<Feed> FeedOf(const Op& product) const {
    const std::vector<int>& numbers = factors_.of[product.inputs[1]].numbers();
    const std::set<int> wanted(numbers.begin(), numbers.end());
    const auto holds = [&](TensorId id) {
      return std::ranges::any_of(factors_.of[id].numbers(),
                                 [&wanted](int factor) { return wanted.contains(factor); });
    };
    const Op* reader = &product;
    for (TensorId id = product.inputs[1]; producers_[id] >= 0 && !wanted.contains(0);
         id = reader->inputs[0]) {
      const auto is_apart = [&](int other) {
        return other != kOutside &&
               (&program_.ops[other] == reader ||
                (program_.ops[other].kind == kSlice && !holds(program_.ops[other].output)));
      };
      if (!std::ranges::all_of(readers_[id], is_apart) || product.inputs[0] == id) break;
      Op& op = program_.ops[producers_[id]];
      reader = &op;
      if (OnlyMoves(op)) continue;
      if (op.kind != kFullyConnected || statistics_.channels[id].size() != op.filter->bias.size())
        break;
      Feed feed = {&op};
      for (int channel = 0; channel < std::ssize(op.filter->bias); ++channel) {
        const int factor = factors_.of[id].numbers()[channel];
        if (wanted.contains(factor) && !feed.channels.emplace(factor, channel).second)
          return std::nullopt;
      }
      return feed;
    }
    return std::nullopt;
  }

  // Returns the means, by factor.
  std::map<int, double> Centre(const Feed& feed) {
    std::map<int, double> means;
    ir::Filter filter = *feed.layer->filter;
    for (const auto& [factor, channel] : feed.channels) {
      Moments& moments = statistics_.channels[feed.layer->output][channel];
      filter.bias[channel] -= means[factor] = moments.mean();
      moments.Shift(-moments.mean());
    }
    feed.layer->filter = std::make_shared<const ir::Filter>(std::move(filter));
    ForgetTwinsFrom(feed.layer->output);
    return means;
  }

  // The means are missing up to the softmax or the layer that makes up for them.
  void ForgetTwinsFrom(TensorId first) {
    for (std::vector<TensorId> open = {first}; !open.empty();) {
      const TensorId id = open.back();
      open.pop_back();
      model_.notes(id).twin = {};
      for (const int reader : readers_[id]) {
        const Op* op = reader == kOutside ? nullptr : &program_.ops[reader];
        if (op != nullptr &&
            (OnlyMoves(*op) || op->kind == kBatchMatMul || op->kind == kAdd ||
             AsScaling(program_, *op)) &&
            forgotten_.insert(op->output).second)
          open.push_back(op->output);
      }
    }
  }

  FloatModel& model_;
  ir::Program& program_;
  const Factors& factors_;
  ChannelStatistics& statistics_;
  const std::vector<int> producers_;
  const std::vector<std::vector<int>> readers_;
  std::set<TensorId> forgotten_;
};

}  // namespace

void CentreAttention(FloatModel& model, const Factors& factors, ChannelStatistics& statistics) {
  Centring centring(model, factors, statistics);
  for (const Op& op : model.program.ops) centring.Visit(op);
}

}  // namespace nforge::core::quantizer
