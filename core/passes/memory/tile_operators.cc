#include <limits>
#include <utility>

#include "core/ir/liveness.h"
#include "core/passes/memory/memory.h"
#include "core/passes/memory/strips.h"
#include "core/target/npu_time.h"

namespace nforge::core {
namespace {

// These bound the search, so that it grows with the number of operators and no faster.
constexpr int kMaxOperators = 192;
// How far a run of operators may reach beyond those that are over the goal.
constexpr int kMaxReach = 32;
// A run gains little by going through places that can be reached, and where little is alive.
constexpr int kMaxRests = 2;
// Nor by going on to places where no less is alive than at an earlier one.
constexpr int kMaxEndsWithoutGain = 3;
constexpr int64_t kStripCounts[] = {2, 3, 4, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112};

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// Finds the cheapest way from the first operator to the last. Each step of it is one operator that
// fits, or a run of them in strips. Place i is before operator i.
class TileSearch {
 public:
  TileSearch(const ir::Program& model, const Target& target, const ScratchGoal& goal)
      : model_(model),
        count_(static_cast<int>(model.ops.size())),
        last_reader_(model.tensors.size(), -1),
        setting_{model, last_reader_, target, goal},
        best_(count_ + 1) {
    for (int i = 0; i < count_; ++i) {
      for (const ir::TensorId input : model.ops[i].inputs) last_reader_[input] = i;
    }
    for (const ir::Port& port : model.outputs) last_reader_[port.tensor] = count_;
    FindPlaces(LiveBytes(model, target, goal.counts_views));
  }

  std::optional<ir::Program> Run() {
    best_[0].work = 0;
    for (int place = 0; place < count_; ++place) {
      if (best_[place].work == kNever) continue;
      if (!is_over_[place] && best_[place].work <= best_[place + 1].work)
        best_[place + 1] = {best_[place].work, place};
      for (int axis = 0; may_start_[place] && axis < Rank(OutputShape(place)); ++axis)
        TryRunsFrom(place, axis);
    }
    return best_[count_].work == kNever ? std::nullopt : std::optional(Build());
  }

 private:
  struct Arrival {
    int64_t work = kNever;
    int from = 0;
    int axis = 0;
    // 0 for one operator as it is.
    int64_t strips = 0;
    Strips::Overlap overlap = Strips::Overlap::kKept;
  };

  const Shape& OutputShape(int index) const { return model_.shape(model_.ops[index].output); }
  int64_t BytesOf(ir::TensorId id) const {
    return model_.constant(id) == nullptr ? NumElements(model_.shape(id)) : 0;
  }

  // A run is worth starting or ending only where less is alive than anywhere nearer to the
  // operators that are over the goal.
  void FindPlaces(const std::vector<int64_t>& during) {
    ir::Liveness liveness(model_.tensors.size(), count_ + 1);
    for (int i = 0; i < count_; ++i) {
      const ir::Op& op = model_.ops[i];
      liveness.Write(op.output, i + 1);
      const int64_t inside = op.function ? setting_.goal.BytesInside(op, BytesOf(op.output)) : 0;
      is_over_.push_back(during[i] + inside > setting_.goal.bytes);
    }
    for (ir::TensorId id = 0; id < std::ssize(last_reader_); ++id) {
      if (last_reader_[id] < 0) continue;
      liveness.Read(id, last_reader_[id]);
      liveness.SetBytes(id, BytesOf(id));
    }
    alive_ = liveness.BytesAtEachStep();
    may_start_.resize(count_ + 1);
    may_end_.resize(count_ + 1);
    for (const bool forward : {true, false}) {
      int64_t least = 0;
      for (int i = 0, distance = 0; i < count_; ++i, ++distance) {
        const int index = forward ? i : count_ - 1 - i, place = forward ? index + 1 : index;
        if (is_over_[index]) {
          least = setting_.goal.bytes + 1;
          distance = 0;
        }
        if (distance > kMaxReach || alive_[place] >= least) continue;
        least = alive_[place];
        (forward ? may_end_ : may_start_)[place] = true;
      }
    }
  }

  // Those of the operators from `first` on, as far as the axis can be followed.
  std::vector<SplitRule> RulesFrom(int first, int first_axis) const {
    std::vector<SplitRule> rules;
    // Of the tensors that they make, and of those from before that they split.
    absl::flat_hash_map<ir::TensorId, int> made, read;
    for (int index = first; index < std::min(first + kMaxOperators, count_); ++index) {
      const ir::Op& op = model_.ops[index];
      std::optional<SplitRule> best;
      int best_score = 0;
      for (int axis = 0; axis < Rank(OutputShape(index)); ++axis) {
        const std::optional<SplitRule> rule = SplitRule::For(model_, op, axis);
        bool fits = rule && (index > first || axis == first_axis);
        int score = axis == first_axis ? 1 : 0;
        for (size_t i = 0; fits && i < op.inputs.size(); ++i) {
          if (const auto found = made.find(op.inputs[i]); found != made.end()) {
            fits = found->second == rule->AxisOf(i);
            score += 4;
          } else if (const auto known = read.find(op.inputs[i]); known != read.end()) {
            score += known->second == rule->AxisOf(i) ? 2 : 0;
          }
        }
        if (!fits || score <= best_score) continue;
        best = rule;
        best_score = score;
      }
      if (!best) break;
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        if (best->AxisOf(i) != SplitRule::kWhole) read[op.inputs[i]] = best->AxisOf(i);
      }
      made[op.output] = best->axis();
      rules.push_back(*std::move(best));
    }
    return rules;
  }

  void TryRunsFrom(int first, int axis) {
    const std::vector<SplitRule> rules = RulesFrom(first, axis);
    // What stays alive throughout, and the largest operator with its operands.
    int64_t outside = alive_[first], largest = 0;
    bool has_over = false;
    int rests = 0, without_gain = 0;
    int64_t least_alive = kNever;
    absl::flat_hash_map<ir::TensorId, bool> is_known;
    for (int end = first + 1; end <= first + std::ssize(rules); ++end) {
      const ir::Op& op = model_.ops[end - 1];
      for (const ir::TensorId input : op.inputs) {
        if (last_reader_[input] == end - 1 && !std::exchange(is_known[input], true))
          outside -= BytesOf(input);
      }
      is_known[op.output] = true;
      largest = std::max(largest, BytesOf(op.output));
      has_over |= is_over_[end - 1];
      if (!has_over || !may_end_[end] || outside >= setting_.goal.bytes) continue;
      if (alive_[end] < least_alive) {
        least_alive = alive_[end];
      } else if (++without_gain > kMaxEndsWithoutGain) {
        continue;
      }
      for (const auto overlap : {Strips::Overlap::kRecomputed, Strips::Overlap::kKept})
        TryRun(first, axis, std::span(rules).first(end - first), setting_.goal.bytes - outside,
               largest, overlap);
      const bool is_easy_rest = best_[end].work != kNever && 4 * alive_[end] <= setting_.goal.bytes;
      if (is_easy_rest && ++rests == kMaxRests) return;
    }
  }

  void TryRun(int first, int axis, std::span<const SplitRule> rules, int64_t room, int64_t largest,
              Strips::Overlap overlap) {
    const auto to_start = static_cast<int64_t>(LayerCycles(setting_.target, 0, 0));
    const int64_t layers = std::ranges::count_if(
        rules, [](const SplitRule& rule) { return rule.op().kind != ir::OpKind::kReshape; });
    Arrival& arrival = best_[first + rules.size()];
    int64_t last_peak = kNever, earlier_peak = kNever;
    for (const int64_t count : kStripCounts) {
      if (largest / count > room) continue;
      const int64_t so_far = best_[first].work, least = to_start * (count - 1) * layers;
      if (so_far + least >= arrival.work) return;
      const Strips strips(setting_, first, rules, count, overlap);
      const int64_t peak = strips.Peak();
      if (peak <= room) {
        if (const int64_t work = so_far + strips.AddedWork(); work < arrival.work)
          arrival = {work, first, axis, count, overlap};
        return;
      }
      // The counts double every second time, and so the gains halve. One count alone may gain
      // nothing, if its largest strip is as large, and with few strips the halos decide.
      if (count > 5 && earlier_peak != kNever &&
          peak - 2 * (earlier_peak - peak) - peak / 10 > room)
        return;
      earlier_peak = std::exchange(last_peak, peak);
    }
  }

  ir::Program Build() const {
    std::vector<int> places;
    for (int place = count_; place > 0; place = best_[place].from) places.push_back(place);
    ir::Program tiled = model_;
    tiled.ops.clear();
    for (auto end = places.rbegin(); end != places.rend(); ++end) {
      const auto [work, first, axis, strips, overlap] = best_[*end];
      if (strips == 0) {
        tiled.ops.push_back(model_.ops[first]);
        continue;
      }
      const std::vector<SplitRule> rules = RulesFrom(first, axis);
      Strips(setting_, first, std::span(rules).first(*end - first), strips, overlap).Emit(tiled);
    }
    tiled.RemoveUnusedOps();
    return tiled;
  }

  const ir::Program& model_;
  const int count_;
  std::vector<int> last_reader_;
  const Strips::Setting setting_;
  // By operator.
  std::vector<bool> is_over_;
  // By place.
  std::vector<int64_t> alive_;
  std::vector<bool> may_start_;
  std::vector<bool> may_end_;
  std::vector<Arrival> best_;
};

}  // namespace

bool TileOperators(ir::Program& model, const Target& target, const ScratchGoal& goal) {
  if (goal.bytes == 0) return true;
  std::optional<ir::Program> tiled = TileSearch(model, target, goal).Run();
  if (!tiled) return false;
  model = *std::move(tiled);
  return true;
}

}  // namespace nforge::core
