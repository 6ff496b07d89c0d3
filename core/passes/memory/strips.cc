#include "core/passes/memory/strips.h"

#include <cmath>
#include <utility>

#include "core/ir/liveness.h"
#include "core/target/npu_time.h"

namespace nforge::core {

using enum ir::OpKind;

Strips::Strips(const Setting& setting, int first, std::span<const SplitRule> rules, int64_t count,
               Overlap overlap)
    : setting_(setting),
      end_(first + static_cast<int>(rules.size())),
      rules_(rules),
      producers_(rules.size()),
      progress_(rules.size()) {
  const int size = static_cast<int>(rules.size());
  absl::flat_hash_map<ir::TensorId, int> made;
  for (int index = 0; index < size; ++index) {
    const ir::Op& op = rules[index].op();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const auto found = made.find(op.inputs[i]);
      producers_[index].push_back(found == made.end() ? -1 : found->second);
      if (found != made.end()) progress_[found->second].readers.emplace_back(index, i);
    }
    made[op.output] = index;
  }
  steps_.reserve(2 * count * size);
  if (overlap == Overlap::kRecomputed) {
    std::vector<Progress> results(size);
    for (int64_t round = 1; round <= count; ++round) Recompute(round, count, results);
    progress_ = std::move(results);
  } else {
    for (int64_t round = 1, advanced = 1; advanced > 0 || round <= count; ++round) {
      advanced = 0;
      for (int index = 0; index < size; ++index) advanced += Advance(index, round, count) ? 1 : 0;
    }
  }
  for (int index = 0; index < size; ++index) {
    const SplitRule& rule = rules[index];
    if (const ir::TensorId id = rule.op().output; IsReadLater(id))
      results_.emplace_back(id,
                            Join(progress_[index].pieces, rule, id, rule.axis(), {0, rule.size()}));
  }
}

void Strips::Recompute(int64_t round, int64_t count, std::vector<Progress>& results) {
  const int size = static_cast<int>(rules_.size());
  std::vector<Rows> own(size), wanted(size);
  const auto widen = [](Rows& rows, Rows more) {
    if (more.count() <= 0) return;
    rows = rows.count() == 0 ? more : Rows{std::min(rows.lo, more.lo), std::max(rows.hi, more.hi)};
  };
  for (int index = size - 1; index >= 0; --index) {
    const SplitRule& rule = rules_[index];
    Rows& rows = wanted[index];
    if (IsReadLater(rule.op().output))
      widen(rows, own[index] = {results[index].done, CeilDiv(rule.size() * round, count)});
    if (rows.count() == 0) continue;
    rows.hi = rule.RoundUp(rows.hi);
    while (rows.lo > 0 && rule.RoundUp(rows.lo) != rows.lo) --rows.lo;
    for (size_t i = 0; i < producers_[index].size(); ++i) {
      if (producers_[index][i] >= 0) widen(wanted[producers_[index][i]], rule.Needed(i, rows));
    }
  }
  for (int index = 0; index < size; ++index) {
    progress_[index].pieces.clear();
    if (wanted[index].count() == 0) continue;
    const Value strip = Compute(index, wanted[index], /*drops_old_rows=*/false);
    if (own[index].count() <= 0) continue;
    results[index].pieces.push_back(Cut(strip, rules_[index].axis(), own[index], rules_[index]));
    results[index].done = own[index].hi;
  }
}

bool Strips::IsReady(int index, Rows wanted) const {
  for (size_t i = 0; i < producers_[index].size(); ++i) {
    const int producer = producers_[index][i];
    if (producer >= 0 && rules_[index].Needed(i, wanted).hi > progress_[producer].done)
      return false;
  }
  return true;
}

bool Strips::Advance(int index, int64_t round, int64_t count) {
  const SplitRule& rule = rules_[index];
  Progress& own = progress_[index];
  if (own.done == rule.size()) return false;
  // The first operators set the pace. The others lag by their halos, and catch up at that pace too.
  const bool leads = std::ranges::max(producers_[index]) < 0;
  const int64_t margin = rule.op().kind == kPad ? rule.op().offsets[rule.axis()] : 0;
  int64_t hi = std::min(
      leads ? CeilDiv(rule.size() * round, count) : own.done + CeilDiv(rule.size(), count) + margin,
      rule.size());
  while (hi > own.done && !IsReady(index, {own.done, rule.RoundUp(hi)})) --hi;
  if (hi <= own.done) return false;
  Compute(index, {own.done, rule.RoundUp(hi)}, /*drops_old_rows=*/true);
  return true;
}

Strips::Value Strips::Compute(int index, Rows wanted, bool drops_old_rows) {
  const SplitRule& rule = rules_[index];
  Progress& own = progress_[index];
  std::vector<Value> operands;
  for (size_t i = 0; i < producers_[index].size(); ++i) {
    if (!rule.only_joins() || rule.Needed(i, wanted).count() > 0)
      operands.push_back(Gather(index, i, wanted));
  }
  own.done = wanted.hi;
  for (const int producer : producers_[index]) {
    if (producer >= 0 && drops_old_rows) DropOldRows(producer, index);
  }
  const Value result = Add({.kind = rule.only_joins() ? Step::kJoin : Step::kOperator,
                            .tensor = rule.op().output,
                            .axis = rule.axis(),
                            .rows = rule.Produced(wanted),
                            .rule = &rule,
                            .wanted = wanted,
                            .operands = {operands.begin(), operands.end()}});
  return own.pieces.emplace_back(Cut(result, rule.axis(), wanted, rule));
}

Strips::Value Strips::Gather(int index, size_t operand, Rows wanted) {
  const SplitRule& rule = rules_[index];
  const ir::TensorId id = rule.op().inputs[operand];
  const int axis = rule.AxisOf(operand), producer = producers_[index][operand];
  if (axis == SplitRule::kWhole) return Given(id);
  const Rows rows = rule.Needed(operand, wanted);
  if (producer < 0) return Cut(Given(id), axis, rows, rule);
  std::vector<Value> parts;
  for (const Value piece : progress_[producer].pieces) {
    const Rows held = steps_[piece].rows,
               shared = {std::max(held.lo, rows.lo), std::min(held.hi, rows.hi)};
    if (shared.count() > 0) parts.push_back(Cut(piece, axis, shared, rule));
  }
  return Join(std::move(parts), rule, id, axis, rows);
}

// Cutting the halo off a strip now, and not in the next round, frees the rest of it.
void Strips::DropOldRows(int producer, int reader) {
  Progress& made = progress_[producer];
  if (IsReadLater(rules_[producer].op().output)) return;
  int64_t first = made.done;
  for (const auto& [index, operand] : made.readers) {
    const SplitRule& rule = rules_[index];
    if (const int64_t done = progress_[index].done; done < rule.size())
      first = std::min(first, rule.Needed(operand, {done, rule.size()}).lo);
  }
  std::erase_if(made.pieces, [&](Value piece) { return steps_[piece].rows.hi <= first; });
  if (made.pieces.empty() || steps_[made.pieces[0]].rows.lo >= first) return;
  made.pieces[0] = Cut(made.pieces[0], rules_[producer].axis(),
                       {first, steps_[made.pieces[0]].rows.hi}, rules_[reader]);
}

Strips::Value Strips::Given(ir::TensorId id) {
  const auto [entry, is_new] = given_.try_emplace(id);
  if (is_new) entry->second = Add({.tensor = id});
  return entry->second;
}

Strips::Value Strips::Cut(Value x, int axis, Rows rows, const SplitRule& rule) {
  const ir::TensorId id = steps_[x].tensor;
  const Rows held =
      steps_[x].kind == Step::kGiven ? Rows{0, setting_.model.shape(id)[axis]} : steps_[x].rows;
  if (held == rows) return x;
  return Add({Step::kCut, id, axis, rows, rows.lo - held.lo, &rule, {}, {x}});
}

Strips::Value Strips::Join(std::vector<Value> parts, const SplitRule& rule, ir::TensorId tensor,
                           int axis, Rows rows) {
  while (parts.size() > kMaxMicroJoined) {
    const std::vector<Value> many = std::exchange(parts, {});
    for (size_t first = 0; first < many.size(); first += kMaxMicroJoined) {
      const auto group =
          std::span(many).subspan(first, std::min(kMaxMicroJoined, many.size() - first));
      parts.push_back(Join({group.begin(), group.end()}, rule, tensor, axis,
                           {steps_[group.front()].rows.lo, steps_[group.back()].rows.hi}));
    }
  }
  if (parts.size() == 1) return parts[0];
  return Add({Step::kJoin, tensor, axis, rows, 0, &rule, {}, {parts.begin(), parts.end()}});
}

Strips::Value Strips::Add(Step step) {
  steps_.push_back(std::move(step));
  return static_cast<Value>(steps_.size()) - 1;
}

int64_t Strips::BytesOf(const Step& step) const {
  if (setting_.model.constant(step.tensor) != nullptr) return 0;
  const Shape& shape = setting_.model.shape(step.tensor);
  return step.kind == Step::kGiven ? NumElements(shape)
                                   : NumElements(shape) / shape[step.axis] * step.rows.count();
}

int64_t Strips::Peak() const {
  const int count = static_cast<int>(steps_.size());
  const ScratchGoal& goal = setting_.goal;
  ir::Liveness liveness(count, count);
  std::vector<Value> storage(count);
  std::vector<int64_t> inside(count);
  for (Value id = 0; id < count; ++id) {
    const Step& step = steps_[id];
    const ir::Op* op = step.kind == Step::kOperator ? &step.rule->op() : nullptr;
    const bool is_view = (op != nullptr && op->kind == kReshape && !goal.counts_views) ||
                         (step.kind == Step::kJoin && step.operands.size() == 1);
    storage[id] = is_view ? storage[step.operands[0]] : id;
    for (const Value operand : step.operands) liveness.Read(storage[operand], id);
    liveness.Write(id, step.kind == Step::kGiven ? -1 : id);
    if (!is_view) liveness.Read(id, id);
    const bool is_counted_outside = step.kind == Step::kGiven && IsReadLater(step.tensor);
    liveness.SetBytes(id, is_counted_outside ? 0 : BytesOf(step));
    if (op != nullptr && op->kind == kFunction) inside[id] = goal.BytesInside(*op, BytesOf(step));
    // The padded copy lives beside the operand first, and then beside the result.
    if (op != nullptr && step.rule->pads_first() &&
        (goal.counts_views || !setting_.target.fuses_pads || op->kind == kMaxPool)) {
      const int64_t operand = BytesOf(steps_[step.operands[0]]);
      inside[id] = operand / 8 + std::max<int64_t>(operand - BytesOf(step), 0);
    }
  }
  for (const auto& [id, value] : results_) liveness.Read(storage[value], count);
  const std::vector<int64_t> bytes = liveness.BytesAtEachStep();
  int64_t peak = 0;
  for (Value id = 0; id < count; ++id) peak = std::max(peak, bytes[id] + inside[id]);
  return peak;
}

int64_t Strips::AddedWork() const {
  const auto cycles = [this](const SplitRule& rule, int64_t rows) {
    const ir::Op& op = rule.op();
    if (op.kind == kReshape) return 0.0;
    return LayerCycles(setting_.target,
                       NumElements(setting_.model.shape(op.output)) / rule.size() * rows,
                       CountMacs(setting_.model, op) / rule.size() * rows);
  };
  double work = 0;
  for (const SplitRule& rule : rules_) work -= cycles(rule, rule.size());
  for (const Step& step : steps_) {
    if (step.kind == Step::kGiven || setting_.model.constant(step.tensor) != nullptr) continue;
    if (step.kind != Step::kOperator) {
      work += LayerCycles(setting_.target, BytesOf(step), 0);
      continue;
    }
    work += cycles(*step.rule, step.rows.count());
    if (step.rule->pads_first())
      work += LayerCycles(setting_.target, BytesOf(steps_[step.operands[0]]), 0);
  }
  return std::max<int64_t>(std::llround(work), 0);
}

void Strips::Emit(ir::Program& tiled) const {
  std::vector<ir::TensorId> tensors;
  const size_t first_new = tiled.ops.size();
  for (const Step& step : steps_) {
    absl::InlinedVector<ir::TensorId, 2> operands;
    for (const Value operand : step.operands) operands.push_back(tensors[operand]);
    Shape shape = tiled.shape(step.tensor);
    shape[step.axis] = step.rows.count();
    Dims offsets(shape.size());
    offsets[step.axis] = step.from;
    if (step.kind == Step::kGiven) {
      tensors.push_back(step.tensor);
    } else if (step.kind == Step::kOperator) {
      tensors.push_back(step.rule->Emit(tiled, operands, step.wanted));
    } else if (step.kind == Step::kJoin && operands.size() == 1) {
      tensors.push_back(operands[0]);
    } else if (const ir::Constant* constant = tiled.constant(operands[0]);
               constant != nullptr && step.kind == Step::kCut) {
      tensors.push_back(
          tiled.AddConstant(constant->Sliced(step.axis, step.from, step.rows.count(), 1)));
    } else {
      ir::Op op = {.kind = kConcat, .inputs = operands, .source = step.rule->op().source};
      if (step.kind == Step::kCut) {
        op.kind = kSlice;
        op.offsets = std::move(offsets);
      } else {
        op.axes = {step.axis};
      }
      tensors.push_back(tiled.AddOp(std::move(op), std::move(shape), tiled.quant(step.tensor)));
    }
  }
  for (const auto& [id, value] : results_) {
    const auto added = std::span(tiled.ops).subspan(first_new);
    const auto writer = std::ranges::find(added, tensors[value], &ir::Op::output);
    const auto reads_it = [&](const ir::Op& op) {
      return std::ranges::count(op.inputs, tensors[value]) > 0;
    };
    if (writer != added.end() && std::ranges::none_of(added, reads_it)) {
      writer->output = id;
    } else {
      tiled.ops.push_back({.kind = kReshape,
                           .inputs = {tensors[value]},
                           .output = id,
                           .source = steps_[value].rule->op().source});
    }
  }
}

}  // namespace nforge::core
