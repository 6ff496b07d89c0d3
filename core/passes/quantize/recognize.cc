#include "core/passes/quantize/recognize.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "core/ir/mask.h"
#include "core/ir/norm.h"

namespace nforge::core {
namespace {

using ir::Op;
using ir::TensorId;
using enum ir::OpKind;

class Recognizer {
 public:
  explicit Recognizer(const ir::Program& sketch)
      : sketch_(sketch), producers_(sketch.Producers()), result_(sketch), builder_(result_) {}

  ir::Program Run() && {
    result_.ops.clear();
    for (const Op& op : sketch_.ops) {
      builder_.set_source(op.source);
      if (ReplaceByFunction(op) || ReplaceByNorm(op) || ReplaceByMaskedSoftmax(op)) {
        result_.ops.back().output = op.output;
      } else {
        result_.ops.push_back(op);
      }
    }
    return std::move(result_);
  }

 private:
  // A tensor that is a pointwise function of one 8-bit tensor.
  struct Table {
    TensorId source = -1;
    std::vector<double> values;
    // The NPU has no operator for some part of it.
    bool is_foreign = false;
  };

  struct FoundNorm {
    TensorId input = -1;
    ir::Norm norm;
  };

  // The operator that wrote a tensor, if it is of this kind.
  const Op* From(TensorId id, ir::OpKind kind) const {
    return producers_[id] >= 0 && sketch_.ops[producers_[id]].kind == kind
               ? &sketch_.ops[producers_[id]]
               : nullptr;
  }

  std::optional<double> ScalarOf(TensorId id) const {
    if (sketch_.constant(id) == nullptr) return std::nullopt;
    const ir::Interval range = sketch_.constant(id)->RealRange();
    return range.lo == range.hi ? std::optional(range.lo) : std::nullopt;
  }

  // If a binary operator has one constant operand: its variable operand, and then the constant.
  std::optional<std::pair<TensorId, TensorId>> WithConstant(const Op* op) const {
    if (op == nullptr) return std::nullopt;
    const TensorId a = op->inputs[0], b = op->inputs[1];
    if (sketch_.constant(b) != nullptr) return std::pair(a, b);
    return sketch_.constant(a) != nullptr ? std::optional(std::pair(b, a)) : std::nullopt;
  }

  std::optional<Table> TableOf(TensorId id) const {
    if (const auto found = tables_.find(id); found != tables_.end()) return found->second;
    if (const std::optional<double> value = ScalarOf(id))
      return Table{.values = std::vector(256, *value)};
    if (sketch_.constant(id) != nullptr || !sketch_.tensors[id].quant) return std::nullopt;
    Table table = {id};
    for (int stored = -128; stored < 128; ++stored)
      table.values.push_back(sketch_.quant(id).Real(stored));
    return table;
  }

  bool ReplaceByFunction(const Op& op) {
    if (!IsPointwise(op.kind) || op.kind == kRequantize) return false;
    const std::optional<Table> a = TableOf(op.inputs.front()), b = TableOf(op.inputs.back());
    if (!a || !b || (a->source != b->source && std::min(a->source, b->source) >= 0)) return false;
    Table table = {std::max(a->source, b->source),
                   {},
                   a->is_foreign || b->is_foreign || op.kind == kFunction || op.kind == kDivide};
    if (table.source < 0 || sketch_.shape(table.source) != sketch_.shape(op.output)) return false;
    CostLimit::Use(256, sizeof(double));
    for (int i = 0; i < 256; ++i) table.values.push_back(Evaluate(op, a->values[i], b->values[i]));
    if (table.is_foreign) {
      builder_.Add({.kind = kFunction,
                    .inputs = {table.source},
                    .function = Tabulated(sketch_.quant(table.source), table.values)},
                   sketch_.shape(op.output));
    }
    return tables_.emplace(op.output, std::move(table)).first->second.is_foreign;
  }

  // Before a tensor was repeated along an axis.
  TensorId Unexpanded(TensorId id) const {
    while (const Op* join = From(id, kConcat)) {
      // Many copies are made by doubling, and an odd one is added at the end.
      const TensorId first = Unexpanded(join->inputs[0]);
      const auto is_copy = [&](TensorId part) { return part == join->inputs[0] || part == first; };
      if (sketch_.shape(first)[join->axes[0]] != 1 || !std::ranges::all_of(join->inputs, is_copy))
        break;
      return first;
    }
    return id;
  }

  // x, if the tensor is x less its mean over these axes. Else -1.
  TensorId Uncentred(TensorId id, const Dims& axes) const {
    const Op* difference = From(id, kSub);
    const Op* mean = difference != nullptr ? From(difference->inputs[1], kMean) : nullptr;
    return mean != nullptr && mean->axes == axes && mean->inputs[0] == difference->inputs[0]
               ? mean->inputs[0]
               : -1;
  }

  // `squares` is factor * mean(x * x) + epsilon, in any order of those steps.
  std::optional<FoundNorm> NormBy(TensorId x, TensorId squares, double epsilon) const {
    double factor = 1;
    for (int step = 0; step < 2; ++step) {
      const bool adds = From(squares, kAdd) != nullptr;
      const auto pair = WithConstant(From(squares, adds ? kAdd : kMul));
      const std::optional<double> value = pair ? ScalarOf(pair->second) : std::nullopt;
      if (!pair || !value) break;
      if (adds) epsilon += factor * *value;
      if (!adds) factor *= *value;
      squares = pair->first;
    }
    const Op* sum = From(squares, From(squares, kSum) != nullptr ? kSum : kMean);
    const Op* square = sum != nullptr ? From(sum->inputs[0], kMul) : nullptr;
    if (square == nullptr || square->inputs[0] != square->inputs[1]) return std::nullopt;
    const TensorId source = Uncentred(x, sum->axes);
    if (square->inputs[0] != x && (source < 0 || source != Uncentred(square->inputs[0], sum->axes)))
      return std::nullopt;
    ir::Norm norm = {.axes = sum->axes, .centres = source >= 0};
    if (sum->kind == kSum) factor *= static_cast<double>(norm.CountIn(sketch_.shape(x)));
    norm.epsilon = epsilon / factor;
    norm.factor = 1 / std::sqrt(factor);
    if (!(norm.epsilon >= 0) || !std::isnormal(norm.factor) || !norm.Fits(sketch_.shape(x)))
      return std::nullopt;
    return FoundNorm{source >= 0 ? source : x, std::move(norm)};
  }

  std::optional<FoundNorm> FindNorm(const Op& op) const {
    for (const int side : {0, 1}) {
      const Op* reciprocal = op.kind == kMul ? From(Unexpanded(op.inputs[side]), kRsqrt) : nullptr;
      if (reciprocal != nullptr) return NormBy(op.inputs[1 - side], reciprocal->inputs[0], 0);
    }
    if (op.kind != kDivide) return std::nullopt;
    TensorId divisor = Unexpanded(op.inputs[1]);
    double least = 0;
    // A bound that only keeps zeros from being divided by zero.
    if (const Op* clamp = From(divisor, kClamp);
        clamp != nullptr && std::abs(clamp->bounds.lo) <= 1e-6 && clamp->bounds.hi >= 1e20) {
      least = clamp->bounds.lo;
      divisor = clamp->inputs[0];
    }
    const Op* root = From(divisor, kFunction);
    if (root == nullptr || !IsSquareRoot(*root)) return std::nullopt;
    return NormBy(op.inputs[0], root->inputs[0], least * least);
  }

  // A norm that is then scaled or shifted along its own axes.
  std::optional<FoundNorm> ExtendNorm(const Op& op) const {
    const auto pair = op.kind == kMul || op.kind == kAdd ? WithConstant(&op) : std::nullopt;
    const auto before = pair ? norms_.find(pair->first) : norms_.end();
    if (!pair || before == norms_.end()) return std::nullopt;
    FoundNorm found = before->second;
    const ir::Constant& constant = *sketch_.constant(pair->second);
    Shape along(constant.shape().size(), 1);
    for (const int64_t axis : found.norm.axes) along[axis] = sketch_.shape(found.input)[axis];
    if (Broadcast(constant.shape(), along) != along ||
        !std::isfinite(constant.RealRange().magnitude()))
      return std::nullopt;
    const std::vector<double> values = constant.Expanded(along).Reals();
    found.norm.gains.resize(values.size(), 1);
    found.norm.biases.resize(values.size(), 0);
    for (size_t i = 0; i < values.size(); ++i) {
      found.norm.biases[i] = Evaluate(op, found.norm.biases[i], values[i]);
      if (op.kind == kMul) found.norm.gains[i] *= values[i];
    }
    return found;
  }

  bool ReplaceByNorm(const Op& op) {
    std::optional<FoundNorm> found = FindNorm(op);
    if (!found) found = ExtendNorm(op);
    if (!found || sketch_.shape(found->input) != sketch_.shape(op.output)) return false;
    found->norm.Build(builder_, found->input);
    norms_.emplace(op.output, *std::move(found));
    return true;
  }

  bool ReplaceByMaskedSoftmax(const Op& op) {
    const Shape& shape = sketch_.shape(op.output);
    if (op.kind != kSoftmax || op.axes[0] != Rank(shape) - 1) return false;
    const auto pair = WithConstant(From(op.inputs[0], kAdd));
    if (!pair || sketch_.shape(pair->first) != shape) return false;
    const std::optional<ir::Mask> mask = ir::Mask::Of(*sketch_.constant(pair->second));
    if (!mask || !mask->removed) return false;
    builder_.Add({.kind = kMaskedSoftmax, .inputs = {pair->first, pair->second}}, shape);
    return true;
  }

  const ir::Program& sketch_;
  const std::vector<int> producers_;
  ir::Program result_;
  ir::Builder builder_;
  absl::flat_hash_map<TensorId, Table> tables_;
  absl::flat_hash_map<TensorId, FoundNorm> norms_;
};

}  // namespace

std::optional<ir::Program> RecognizeComposites(const ir::Program& sketch) {
  const bool has_part = std::ranges::any_of(sketch.ops, [](const Op& op) {
    return op.kind == kFunction || op.kind == kDivide || op.kind == kRsqrt || op.kind == kSoftmax;
  });
  return has_part ? std::optional(Recognizer(sketch).Run()) : std::nullopt;
}

}  // namespace nforge::core
