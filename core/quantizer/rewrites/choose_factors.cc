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
#include "core/quantizer/rewrites/reader_noise.h"

namespace nforge::core::quantizer {
namespace {

double Square(double x) { return x * x; }

// How far past its samples a channel may reach before a ReLU6 cuts it.
constexpr double kClampRoom = 1.25;
// The most by which a query's channel and its key's are scaled against each other.
constexpr double kMaxReciprocal = 16;
// No channel counts as narrower than this part of the median one, or as less important than this
// part of the mean one.
constexpr double kLeastExtent = 0.15, kLeastImportance = 0.05;
// A gate adds operators, so it must halve the noise, and remove this much of it.
constexpr double kNoisePerGate = 2e-4;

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

struct Group {
  std::vector<int> factors;
  std::vector<const SharedRange*> ranges;
  std::vector<const ReaderNoise*> readers;
  // How many activations would need a gate of their own.
  int gates = 0;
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
          Interval{std::min(kClampRoom * used, 1.0), 1}.Clamp(bounds_[numbers[i]]);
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
        values_[left] = std::clamp(std::sqrt(extents[left] / extents[right]), 1 / kMaxReciprocal,
                                   kMaxReciprocal);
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

  // Factors that give the least rounding noise, and the part of each that would be left without its
  // most extreme sample.
  struct Proposal {
    std::vector<double> values, left_out;
  };

  // Negative values count `tilt` times. A tensor's step follows its widest channel, which a norm of
  // a high order stands for, so that each round can solve for all factors at once.
  Proposal Propose(const Group& group, double tilt) {
    constexpr int kOrder = 16, kRounds = 12;
    const auto raised = [](double x) { return Square(Square(Square(Square(x)))); };
    const auto extent = [tilt](Interval range) { return std::max(range.hi, -tilt * range.lo); };
    // A channel that was nearly silent on the samples may not stay so.
    std::vector<double> floors;
    bool has_fixed = false;
    for (const SharedRange* range : group.ranges) {
      std::vector<double> extents;
      for (const auto& [factor, reach] : range->reaches) {
        if (extent(reach.ranges[0]) > 0 && !is_fixed_[factor])
          extents.push_back(extent(reach.ranges[0]));
        has_fixed |= is_fixed_[factor];
      }
      std::ranges::sort(extents);
      floors.push_back(extents.empty() ? 1e-10 : kLeastExtent * extents[extents.size() / 2]);
    }
    Proposal proposal;
    for (const int factor : group.factors) values_[factor] = 1;
    for (int round = 0; round < (group.ranges.size() > 1 || has_fixed ? kRounds : 1); ++round) {
      // For each factor: how much the ranges want it larger, with and without its extreme sample,
      // and the noise smaller.
      absl::flat_hash_map<int, std::array<double, 3>> pulls;
      for (size_t index = 0; index < floors.size(); ++index) {
        const auto scaled = [&](int factor, Interval own) {
          return std::sqrt(Square(extent(own)) + Square(is_fixed_[factor] ? 0 : floors[index])) /
                 values_[factor];
        };
        const std::map<int, Reach>& reaches = group.ranges[index]->reaches;
        double widest = 1e-30, norm = 0, mean = 1e-30, weight = 0;
        for (const auto& [factor, reach] : reaches) {
          widest = std::max(widest, scaled(factor, reach.ranges[0]));
          mean += reach.importance.of_rounding * Square(values_[factor]) /
                  static_cast<double>(reaches.size());
        }
        const auto importance = [&](int factor, const Reach& reach) {
          return reach.importance.of_rounding + kLeastImportance * mean / Square(values_[factor]);
        };
        for (const auto& [factor, reach] : reaches) {
          norm += raised(scaled(factor, reach.ranges[0]) / widest);
          weight += importance(factor, reach) * Square(values_[factor]);
        }
        for (const auto& [factor, reach] : reaches) {
          std::array<double, 3>& own = pulls[factor];
          for (const int rank : {0, 1})
            own[rank] += weight * Square(widest) *
                         raised(scaled(factor, reach.ranges[rank]) / widest) / norm;
          own[2] += Square(widest) * importance(factor, reach) * Square(values_[factor]);
        }
      }
      proposal = {};
      for (const int factor : group.factors) {
        const auto [with, without, against] = pulls[factor];
        const bool is_known = with > 0 && against > 0 && std::isfinite(with / against);
        if (is_known)
          values_[factor] *= std::pow(with / against, 1.0 / (kOrder + (round == 0 ? 0 : 2)));
        proposal.values.push_back(values_[factor]);
        proposal.left_out.push_back(is_known ? std::pow(without / with, 1.0 / kOrder) : 1);
      }
    }
    const double top = has_fixed ? 1 : std::ranges::max(proposal.values);
    for (double& value : proposal.values) value /= top;
    return proposal;
  }

  // `strength` is 0 for no equalizing, and 1 for all that is proposed.
  void Set(const Group& group, const Proposal& proposal, double strength) {
    for (size_t i = 0; i < group.factors.size(); ++i) {
      const int factor = group.factors[i];
      values_[factor] =
          static_cast<float>(bounds_[factor].Clamp(std::pow(proposal.values[i], strength)));
      left_out_[factor] = values_[factor] * std::pow(proposal.left_out[i], strength);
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
        const double clipping_weight = std::clamp(std::sqrt(reach.count / samples_), 1.0, 4.0);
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
    const double plain = NoiseOf(group);
    double least =
        group.gates > 0 ? std::min(plain / 2, plain - kNoisePerGate * group.gates) : plain;
    std::vector<Proposal> proposals;
    std::pair<size_t, double> best = {0, 0};
    for (const double tilt : group.gates > 0 ? std::vector{1.0, 2.0, 4.0} : std::vector{1.0}) {
      proposals.push_back(Propose(group, tilt));
      for (const double strength : {0.25, 0.5, 0.75, 0.9, 1.0}) {
        Set(group, proposals.back(), strength);
        const double noise = NoiseOf(group);
        if (noise < least) best = {proposals.size() - 1, strength};
        least = std::min(least, noise);
      }
    }
    Set(group, proposals[best.first], best.second);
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
