#ifndef NFORGE_CORE_PASSES_MEMORY_STRIPS_H_
#define NFORGE_CORE_PASSES_MEMORY_STRIPS_H_

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/passes/memory/split_rules.h"
#include "core/target/target.h"

namespace nforge::core {

// Neighbouring operators, run in strips. Windows overlap, so the next strip needs some rows again.
// Keeping those takes two more operators for each window, and computing them again takes MACs. The
// search tries thousands of these, so this only lists the steps.
class Strips {
 public:
  struct Setting {
    const ir::Program& model;
    // For each tensor, the last operator that reads it. For an output it is beyond all.
    std::span<const int> last_reader;
    const Target& target;
    const ScratchGoal& goal;
  };

  enum class Overlap : uint8_t { kKept, kRecomputed };

  // `rules` are for the operators from `first` on.
  Strips(const Setting& setting, int first, std::span<const SplitRule> rules, int64_t count,
         Overlap overlap);

  // The most bytes at once, of what the operators make and of what only they still read.
  int64_t Peak() const;
  // The NPU's cycles for the further operators, their copying and their MACs.
  int64_t AddedWork() const;
  // Adds the operators. Their results are the tensors that the whole ones had.
  void Emit(ir::Program& tiled) const;

 private:
  // A tensor that a step makes, or one from before.
  using Value = int;

  struct Step {
    enum Kind : uint8_t { kGiven, kOperator, kCut, kJoin };

    Kind kind = kGiven;
    // The whole tensor, and its rows along `axis`. A cut starts at row `from` of its operand.
    ir::TensorId tensor = -1;
    int axis = 0;
    Rows rows;
    int64_t from = 0;
    // The operator that it is, or serves.
    const SplitRule* rule = nullptr;
    Rows wanted;
    absl::InlinedVector<Value, 3> operands;
  };

  // What there is of a tensor that the operators make.
  struct Progress {
    std::vector<Value> pieces;
    int64_t done = 0;
    // Operators among these, and their operands' positions.
    absl::InlinedVector<std::pair<int, size_t>, 2> readers;
  };

  // One round in which each operator computes all that the results' next rows need.
  void Recompute(int64_t round, int64_t count, std::vector<Progress>& results);
  Value Compute(int index, Rows wanted, bool drops_old_rows);
  // Computes the next rows for which the operator's operands are there, if any.
  bool Advance(int index, int64_t round, int64_t count);
  bool IsReady(int index, Rows wanted) const;
  Value Gather(int index, size_t operand, Rows wanted);
  void DropOldRows(int producer, int reader);
  Value Given(ir::TensorId id);
  Value Cut(Value x, int axis, Rows rows, const SplitRule& rule);
  Value Join(std::vector<Value> parts, const SplitRule& rule, ir::TensorId tensor, int axis,
             Rows rows);
  Value Add(Step step);
  int64_t BytesOf(const Step& step) const;
  bool IsReadLater(ir::TensorId id) const { return setting_.last_reader[id] >= end_; }

  const Setting& setting_;
  const int end_;
  const std::span<const SplitRule> rules_;
  // For each operand of each operator, the index of the operator that makes it, or -1.
  std::vector<absl::InlinedVector<int, 3>> producers_;
  std::vector<Progress> progress_;
  std::vector<Step> steps_;
  absl::flat_hash_map<ir::TensorId, Value> given_;
  // Each is a whole tensor that is read later.
  std::vector<std::pair<ir::TensorId, Value>> results_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_MEMORY_STRIPS_H_
