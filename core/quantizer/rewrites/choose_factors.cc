#include "core/quantizer/rewrites/choose_factors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/base/disjoint_sets.h"
#include "core/quantizer/model/roundings.h"

namespace nforge::core::quantizer {
namespace {

double Square(double x) { return x * x; }

// A layer or a norm that reads tensors with factors.
struct Reader {
  const Op* op = nullptr;
  // For each of its input channels.
  std::vector<int> factors;
  std::vector<double> variances;
};

struct Importance {
  double of_rounding = 0, of_clipping = 0;
};

// Of one factor's elements in some tensors.
struct Reach {
  // On all samples, and without the most extreme one.
  std::array<Interval, 2> ranges = {Interval{0, 0}, Interval{0, 0}};
  double count = 0;
  // What an error of variance 1 there does to the readers: that of rounding, which averages out,
  // and that of clipping, which does not.
  Importance importance;
};

// Tensors that share their 8-bit parameters.
struct SharedRange {
  std::vector<TensorId> tensors;
  std::map<int, Reach> reaches;
};

class ReaderNoise;

struct Group {
  std::vector<int> factors;
  std::vector<const SharedRange*> ranges;
  std::vector<const ReaderNoise*> readers;
  // How many activations would need a gate of their own.
  int gates = 0;
};

// The noise that a reader gets, as a part of its signal.
class ReaderNoise {
 public:
  explicit ReaderNoise(Reader given)
      : reader_(std::move(given)), importance_(reader_.factors.size(), 1) {
    const Reader& reader = reader_;
    if (IsLayer(*reader.op)) {
      const Shape& shape = reader.op->filter->weights.shape();
      const std::vector<float> weights = FloatsOf(reader.op->filter->weights);
      const bool is_depthwise = reader.op->kind == kDepthwiseConv;
      const int64_t channels = std::ssize(importance_), taps = Product(shape, 2, Rank(shape));
      std::ranges::fill(importance_, 0);
      // Some tens of output channels stand for all.
      const int64_t step = is_depthwise ? 1 : CeilDiv(shape[0], 64);
      for (int64_t row = 0; row < shape[0] * shape[1];
           row += (row + 1) % shape[1] == 0 ? (step - 1) * shape[1] + 1 : 1) {
        float largest = 0;
        for (const float weight : std::span(weights).subspan(row * taps, taps)) {
          importance_[is_depthwise ? row / (shape[0] / channels) : row % channels] +=
              Square(weight);
          largest = std::max(largest, std::abs(weight));
        }
        if (!is_depthwise) largest_.push_back(largest);
      }
      taps_ = static_cast<double>(taps);
    }
    signal_ =
        std::inner_product(importance_.begin(), importance_.end(), reader.variances.begin(), 1e-30);
  }

  void AddImportance(absl::flat_hash_map<int, Importance>& by_factor) const {
    for (size_t c = 0; c < importance_.size(); ++c) {
      Importance& sum = by_factor[reader_.factors[c]];
      sum = {sum.of_rounding + importance_[c] / signal_,
             sum.of_clipping + importance_[c] / signal_};
    }
  }

  double OfWeights(std::span<const double> values) const {
    const size_t channels = importance_.size();
    double steps = 0, inputs = 0;
    for (size_t c = 0; c < channels; ++c)
      inputs += reader_.variances[c] / Square(values[reader_.factors[c]]);
    for (size_t first = 0; first < largest_.size(); first += channels) {
      double largest = 0;
      for (size_t c = 0; c < channels; ++c)
        largest = std::max(largest, largest_[first + c] * values[reader_.factors[c]]);
      steps += Square(largest / 127);
    }
    // Rounding the weights with regard to their inputs removes about this much of their noise.
    return Tune("WNOISE", 0.5) * steps / 12 * inputs * taps_ / signal_;
  }

  Reader reader_;  // TUNE
 private:
  std::vector<double> importance_;
  // For each output channel that is looked at, each input channel's largest weight.
  std::vector<float> largest_;
  double taps_ = 1, signal_ = 0;
};

class FactorChooser {
 public:
  FactorChooser(const FloatModel& model, std::span<const Chain> chains, const Factors& factors,
                const ChannelStatistics& statistics)
      : model_(model),
        program_(model.program),
        factors_(factors),
        statistics_(statistics),
        values_(factors.count, 1),
        left_out_(factors.count, 1),
        is_fixed_(factors.count),
        bounds_(factors.count, {1e-6, 1e6}),
        groups_of_(factors.count) {
    is_fixed_[0] = true;
    CollectRanges(FindRoundings(model, chains));
    BalanceReciprocals();
    CollectGroups();
    Weigh();
  }

  ChosenFactors Run() && {
    std::ranges::copy(values_, left_out_.begin());
    for (const auto& [first, group] : groups_) Choose(group);
    ChosenFactors chosen;
    for (const auto& [first, shared] : ranges_) {
      const double room = BestRoom(shared, /*is_weighed=*/false).first;
      for (const TensorId id : shared.tensors) chosen.rooms.emplace_back(id, room);
    }
    chosen.values = std::move(values_);
    return chosen;
  }

 private:
  void CollectRanges(const std::vector<Rounding>& roundings) {
    DisjointSets shared(program_.tensors.size());
    std::vector<Interval> needed(program_.tensors.size());
    const std::vector<std::vector<int>> readers = ReadersOf(program_);
    for (const Op& op : program_.ops) {
      for (const TensorId input : op.inputs) {
        if ((roundings[op.output] == Rounding::kShared || op.kind == kPad) &&
            model_.IsActivation(input))
          shared.Join(input, op.output);
      }
    }
    for (const auto& [chain, gate] : factors_.gated) {
      if (std::ranges::all_of(readers[chain->source], [chain](int reader) {
            return std::ranges::count(chain->ops, reader) > 0;
          }))
        needed[chain->source].lo = FlatBelow(gate);
    }
    for (TensorId id = 0; id < std::ssize(roundings); ++id) {
      if (roundings[id] == Rounding::kScaled || statistics_.channels[id].empty()) continue;
      SharedRange& range = ranges_[shared.Find(id)];
      range.tensors.push_back(id);
      for (size_t i = 0; i < statistics_.channels[id].size(); ++i) {
        const int factor = factors_.of[id].numbers()[i];
        const Moments& moments = statistics_.channels[id][i];
        is_fixed_[factor] = is_fixed_[factor] || !(moments.range().magnitude() < 1e20);
        Reach& reach = range.reaches[factor];
        for (const int rank : {0, 1})
          reach.ranges[rank] = reach.ranges[rank].Union(needed[id].Clamp(moments.range(rank)));
        reach.count += moments.count;
      }
    }
    for (const Op& op : program_.ops) {
      if (op.kind == kClamp) KeepClamp(op);
    }
  }

  // A ReLU6 still cuts at 6. So a channel may only grow, and only as far as it stays below that.
  void KeepClamp(const Op& op) {
    const auto is_bound = [](double bound) { return bound != 0 && std::isfinite(bound); };
    if (!is_bound(op.bounds.lo) && !is_bound(op.bounds.hi)) return;
    const std::vector<Moments>& channels = statistics_.channels[op.output];
    const std::vector<int>& numbers = factors_.of[op.output].numbers();
    for (size_t i = 0; i < numbers.size(); ++i) {
      const Interval likely = channels.empty() ? op.bounds : channels[i].range();
      const double used = std::max(is_bound(op.bounds.lo) ? likely.lo / op.bounds.lo : 0,
                                   is_bound(op.bounds.hi) ? likely.hi / op.bounds.hi : 0);
      bounds_[numbers[i]] =
          Interval{std::min(Tune("CLAMP_ROOM", 1.25) * used, 1.0), 1}.Clamp(bounds_[numbers[i]]);
    }
  }

  // A query's channel and its key's get the same range.
  void BalanceReciprocals() {
    std::vector<double> extents(values_.size());
    for (const auto& [first, range] : ranges_) {
      for (const auto& [factor, own] : range.reaches)
        extents[factor] = std::max(extents[factor], own.ranges[0].magnitude());
    }
    for (const auto& [chain, gate] : factors_.gated) {
      for (const int factor : factors_.of[chain->source].numbers()) extents[factor] = 0;
    }
    for (const auto& [left, right] : factors_.reciprocals) {
      if (!is_fixed_[left] && !is_fixed_[right] && extents[left] > 0 && extents[right] > 0 &&
          bounds_[left].hi > 1 && bounds_[right].hi > 1) {
        values_[left] = std::clamp(std::sqrt(extents[left] / extents[right]), 1 / Tune("QK", 16),
                                   Tune("QK", 16));
        values_[right] = 1 / values_[left];
      }
      is_fixed_[left] = is_fixed_[right] = true;
    }
  }

  // The first of these factors that is free, or 0.
  int FirstFree(std::span<const int> numbers) const {
    const auto found =
        std::ranges::find_if(numbers, [this](int factor) { return !is_fixed_[factor]; });
    return found == numbers.end() ? 0 : *found;
  }

  void CollectGroups() {
    std::vector<std::pair<int, const SharedRange*>> ranges;
    for (const auto& [tensor, range] : ranges_) {
      int first = 0;
      for (const auto& [factor, own] : range.reaches) {
        if (!is_fixed_[factor]) groups_of_.Join(first = first == 0 ? factor : first, factor);
      }
      if (first != 0) ranges.emplace_back(first, &range);
    }
    for (const auto& [first, range] : ranges)
      groups_[groups_of_.Find(first)].ranges.push_back(range);
    for (int factor = 1; factor < factors_.count; ++factor) {
      if (const auto found = groups_.find(groups_of_.Find(factor)); found != groups_.end())
        found->second.factors.push_back(factor);
    }
    for (const auto& [chain, gate] : factors_.gated) {
      if (const auto found =
              groups_.find(groups_of_.Find(FirstFree(factors_.of[chain->source].numbers())));
          found != groups_.end())
        ++found->second.gates;
    }
    // Of the last measured tensor that had each factor.
    std::vector<double> variances(values_.size());
    origins_.resize(program_.tensors.size());
    std::iota(origins_.begin(), origins_.end(), 0);
    for (int position = 0; position < std::ssize(program_.ops); ++position) {
      const Op& op = program_.ops[position];
      const auto numbers = op.filter
                               ? factors_.of[op.inputs[0]].OnlyAlong(IsLayer(op) ? kChannelAxis : 3)
                               : std::nullopt;
      if (const auto found =
              numbers ? groups_.find(groups_of_.Find(FirstFree(*numbers))) : groups_.end();
          numbers && found != groups_.end()) {
        Reader reader = {&op, *numbers};
        const std::vector<Moments>& own = statistics_.channels[origins_[op.inputs[0]]];
        const std::vector<int>& own_numbers = factors_.of[origins_[op.inputs[0]]].numbers();
        for (size_t i = 0; i < own.size(); ++i) variances[own_numbers[i]] = own[i].variance();
        for (const int factor : *numbers) reader.variances.push_back(variances[factor]);
        found->second.readers.push_back(
            &readers_.emplace(position, std::move(reader)).first->second);
      }
      origins_[op.output] = statistics_.channels[op.output].empty() && op.inputs.size() == 1
                                ? origins_[op.inputs[0]]
                                : op.output;
      for (size_t i = 0; i < statistics_.channels[op.output].size(); ++i)
        variances[factors_.of[op.output].numbers()[i]] =
            statistics_.channels[op.output][i].variance();
    }
  }

  absl::flat_hash_map<int, double> PowersOf(TensorId id) const {
    absl::flat_hash_map<int, double> powers;
    for (size_t i = 0; i < statistics_.channels[id].size(); ++i)
      powers[factors_.of[id].numbers()[i]] +=
          statistics_.channels[id][i].squares / statistics_.channels[id][i].count;
    return powers;
  }

  // Carries the readers' importance back to the tensors before them. A gate that is nearly shut
  // makes a channel unimportant, and so does an average, to rounding.
  void Weigh() {
    std::vector<absl::flat_hash_map<int, Importance>> of(program_.tensors.size());
    absl::flat_hash_map<TensorId, TensorId> gated;
    for (const auto& [chain, gate] : factors_.gated) gated[chain->result] = chain->source;
    for (int position = static_cast<int>(program_.ops.size()) - 1; position >= 0; --position) {
      const Op& op = program_.ops[position];
      const bool is_gated = gated.contains(op.output);
      const auto reader = readers_.find(position);
      // A norm's own readers say how much each channel counts.
      if (reader != readers_.end() && (IsLayer(op) || of[op.output].empty()))
        reader->second.AddImportance(of[op.inputs[0]]);
      if (IsLayer(op) || of[op.output].empty()) continue;
      for (const TensorId input :
           is_gated ? std::span(&gated[op.output], 1) : std::span<const TensorId>(op.inputs)) {
        const bool scales = !is_gated && (op.kind == kMul || op.kind == kDivide || IsNorm(op.kind));
        absl::flat_hash_map<int, double> before = scales ? PowersOf(origins_[input])
                                                         : absl::flat_hash_map<int, double>(),
                                         after = PowersOf(op.output);
        const bool averages = op.kind == kMean || op.kind == kAveragePool;
        const double shrinks = averages
                                   ? static_cast<double>(NumElements(program_.shape(op.output))) /
                                         static_cast<double>(NumElements(program_.shape(input)))
                                   : 1;
        for (const int factor :
             std::set(factors_.of[input].numbers().begin(), factors_.of[input].numbers().end())) {
          const auto found = of[op.output].find(factor);
          if (factor == 0 || found == of[op.output].end()) continue;
          const double gain =
              before[factor] > 0 && after[factor] > 0 ? after[factor] / before[factor] : 1;
          Importance& sum = of[input][factor];
          sum = {sum.of_rounding + found->second.of_rounding * gain * shrinks,
                 sum.of_clipping + found->second.of_clipping * gain * std::sqrt(shrinks)};
        }
      }
    }
    for (auto& [first, shared] : ranges_) {
      for (const TensorId id : shared.tensors) {
        for (auto& [factor, reach] : shared.reaches) {
          const Importance own = of[id][factor];
          reach.importance = {reach.importance.of_rounding + own.of_rounding,
                              reach.importance.of_clipping + own.of_clipping};
        }
      }
    }
  }

  // `strength` is 0 for no equalizing, and 1 for equal ranges. Negative values count `tilt` times.
  void Set(const Group& group, double strength, double tilt) {
    const auto extent = [tilt](Interval range) { return std::max(range.hi, -tilt * range.lo); };
    for (const int factor : group.factors) values_[factor] = left_out_[factor] = 0;
    bool has_fixed = false;
    for (const SharedRange* range : group.ranges) {
      double fixed = 0, squares = 0;
      std::vector<double> extents;
      for (const auto& [factor, reach] : range->reaches) {
        const double own = extent(reach.ranges[0]);
        if (is_fixed_[factor]) {
          fixed = std::max(fixed, own / values_[factor]);
        } else if (own > 0) {
          squares += Square(extents.emplace_back(own));
        }
      }
      if (extents.empty()) continue;
      has_fixed |= fixed > 0;
      // A channel that was nearly silent on the samples may not stay so.
      std::ranges::nth_element(extents, extents.begin() + std::ssize(extents) / 2);
      const double least = Tune("FLOOR", 0.3) * extents[extents.size() / 2],
                   unit =
                       fixed > 0 ? fixed : std::sqrt(squares / static_cast<double>(extents.size()));
      const auto relative = [&](Interval own) {
        return std::sqrt(Square(extent(own)) + Square(least)) / unit;
      };
      for (const auto& [factor, reach] : range->reaches) {
        if (is_fixed_[factor]) continue;
        values_[factor] = std::max(values_[factor], relative(reach.ranges[0]));
        left_out_[factor] = std::max(left_out_[factor], relative(reach.ranges[1]));
      }
    }
    double top = has_fixed ? 1 : 1e-30;
    for (const int factor : group.factors) top = has_fixed ? top : std::max(top, values_[factor]);
    for (const int factor : group.factors) {
      if (values_[factor] == 0 || strength == 0) {
        values_[factor] = left_out_[factor] = 1;
        continue;
      }
      const double shrunk = std::pow(left_out_[factor] / values_[factor], strength);
      values_[factor] =
          static_cast<float>(bounds_[factor].Clamp(std::pow(values_[factor] / top, strength)));
      left_out_[factor] = values_[factor] * shrunk;
    }
  }

  // The room that gives the least noise from rounding and from clipping new samples, and that
  // noise.
  std::pair<double, double> BestRoom(const SharedRange& shared, bool is_weighed) const {
    std::array<Interval, 2> edges = {Interval{0, 0}, Interval{0, 0}};
    for (const auto& [factor, reach] : shared.reaches) {
      for (const int rank : {0, 1})
        edges[rank] = edges[rank].Union(
            {reach.ranges[rank].lo / values_[factor], reach.ranges[rank].hi / values_[factor]});
    }
    std::pair<double, double> best = {1, ir::kInfinity};
    for (const double room : {1.0, 1.1, 1.25, 1.5, 2.0, 3.0}) {
      const double rounding = Square(room * (edges[0].hi - edges[0].lo) / 255) / 12;
      double noise = 0;
      for (const auto& [factor, reach] : shared.reaches) {
        // In an image, clipping takes several neighbours at once.
        const double clipping_weight = std::min(
            Tune("RISK", 8), std::max(Tune("RISK0", 1), std::sqrt(reach.count / samples_)));
        const double limit = room * left_out_[factor];
        const double excess = std::max({reach.ranges[0].hi - limit * edges[1].hi,
                                        limit * edges[1].lo - reach.ranges[0].lo, 0.0});
        const double even = reach.count / Square(values_[factor]);
        const Importance weights = is_weighed ? reach.importance : Importance{even, even};
        noise += weights.of_rounding * rounding * Square(values_[factor]) +
                 weights.of_clipping * clipping_weight * Square(excess) / reach.count;
      }
      if (!(noise < best.second)) break;
      best = {room, noise};
    }
    return best;
  }

  double NoiseOf(const Group& group) const {
    double noise = 0;
    for (const SharedRange* range : group.ranges)
      noise += BestRoom(*range, /*is_weighed=*/true).second;
    for (const ReaderNoise* reader : group.readers) noise += reader->OfWeights(values_);
    return noise;
  }

  void Choose(const Group& group) {
    Set(group, 0, 1);
    const double plain = NoiseOf(group);
    // A gate adds operators, so it must at least halve a noise that matters.
    double least = group.gates > 0 ? std::min(plain / Tune("GATE_RATIO", 2),
                                              plain - Tune("GATE_NOISE", 2e-4) * group.gates)
                                   : plain;
    std::pair<double, double> best = {0, 1};
    for (const double tilt : {1, 2, 4}) {
      for (const double strength : {0.25, 0.5, 0.75, 1.0}) {
        if ((tilt > 1 && group.gates == 0) || strength > Tune("STRENGTH", 1)) continue;
        Set(group, strength, tilt);
        const double noise = NoiseOf(group);
        if (noise < least) best = {strength, tilt};
        least = std::min(least, noise);
      }
    }
    if (Tune("DEBUG", 0) && !group.readers.empty())
      fprintf(stderr, "group %s: %zu factors %zu ranges %d gates: %.1f -> %.1f dB at %.2f %.0f\n",
              std::string(model_.graph[group.readers[0]->reader_.op->source].name).c_str(),
              group.factors.size(), group.ranges.size(), group.gates, -10 * std::log10(plain),
              -10 * std::log10(least), best.first, best.second);  // TUNE
    Set(group, best.first, best.second);
  }

  const FloatModel& model_;
  const ir::Program& program_;
  const Factors& factors_;
  const ChannelStatistics& statistics_;
  const double samples_ = static_cast<double>(statistics_.samples);
  std::vector<double> values_;
  // What each would be without its channel's most extreme sample.
  std::vector<double> left_out_;
  // For each tensor, itself or the measured one that it only moves.
  std::vector<TensorId> origins_;
  // By their operators' positions.
  std::map<int, ReaderNoise> readers_;
  std::vector<bool> is_fixed_;
  std::vector<Interval> bounds_;
  std::map<TensorId, SharedRange> ranges_;
  DisjointSets groups_of_;
  std::map<int, Group> groups_;
};

}  // namespace

ChosenFactors ChooseFactors(const FloatModel& model, std::span<const Chain> chains,
                            const Factors& factors, const ChannelStatistics& statistics) {
  return FactorChooser(model, chains, factors, statistics).Run();
}

}  // namespace nforge::core::quantizer
