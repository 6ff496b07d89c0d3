#include "core/quantizer/model/float_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/base/refusal.h"

namespace nforge::core::quantizer {

bool IsLookup(const FloatModel& model, const Op& op) {
  if (op.kind != kOpaque || IsCast(op) || op.inputs.size() != 2) return false;
  const Node& node = model.graph[op.source];
  const ir::Constant* table = model.program.constant(op.inputs[0]);
  const bool picks_rows =
      node.op == "aten.embedding.default" ||
      (node.op == "aten.index_select.default" && model.graph.call(op.source).Int("dim") == 0);
  return picks_rows && table != nullptr && Rank(table->shape()) == 2 &&
         model.notes(op.output).type == DataType::kFloat32;
}

std::optional<double> ScalarOf(const ir::Program& program, TensorId id) {
  if (program.constant(id) == nullptr) return std::nullopt;
  const Interval range = program.constant(id)->RealRange();
  return range.lo == range.hi ? std::optional(range.lo) : std::nullopt;
}

std::optional<std::pair<TensorId, TensorId>> WithConstant(const ir::Program& program,
                                                          const Op& op) {
  if (!IsBinary(op.kind)) return std::nullopt;
  if (program.constant(op.inputs[1]) != nullptr) return std::pair(op.inputs[0], op.inputs[1]);
  if (program.constant(op.inputs[0]) != nullptr) return std::pair(op.inputs[1], op.inputs[0]);
  return std::nullopt;
}

std::vector<std::vector<int>> ReadersOf(const ir::Program& program) {
  std::vector<std::vector<int>> readers(program.tensors.size());
  for (int position = 0; position < std::ssize(program.ops); ++position) {
    for (const TensorId input : program.ops[position].inputs) readers[input].push_back(position);
  }
  for (const ir::Port& port : program.outputs) readers[port.tensor].push_back(kOutside);
  return readers;
}

void Rewrite(FloatModel& model, absl::FunctionRef<TensorId(ir::Builder&, const Op&, int)> replace) {
  ir::Program& program = model.program;
  ir::Builder builder(program);
  const std::vector<Op> ops = std::exchange(program.ops, {});
  for (int position = 0; position < std::ssize(ops); ++position) {
    const Op& op = ops[position];
    const auto known_tensors = static_cast<TensorId>(program.tensors.size());
    builder.set_source(op.source);
    const TensorId result = replace(builder, op, position);
    if (result < 0) {
      program.ops.push_back(op);
      continue;
    }
    // The result keeps its number, by which later operators and the statistics know it.
    if (result < known_tensors || program.ops.empty() || program.ops.back().output != result ||
        program.shape(result) != program.shape(op.output)) {
      program.ops.push_back(
          {.kind = kReshape, .inputs = {result}, .output = op.output, .source = op.source});
    } else {
      program.ops.back().output = op.output;
      if (model.notes(result).within) model.notes(op.output).within = model.notes(result).within;
      model.notes(op.output).in_float |= model.notes(result).in_float;
    }
  }
  program.RemoveUnusedOps();
}

void RemoveCopies(FloatModel& model) {
  ir::Program& program = model.program;
  for (const Op& op : program.ops | std::views::reverse) {
    if (op.kind == kReshape && model.notes(op.inputs[0]).twin.node == kNoNode)
      model.notes(op.inputs[0]).twin = model.notes(op.output).twin;
  }
  const std::vector<int> producers = program.Producers();
  std::vector<TensorId> same(program.tensors.size());
  std::iota(same.begin(), same.end(), 0);
  for (Op& op : program.ops) {
    for (TensorId& input : op.inputs) input = same[input];
    if (op.kind != kReshape && op.kind != kTranspose) continue;
    if (const int before = producers[op.inputs[0]];
        before >= 0 && program.ops[before].kind == op.kind) {
      if (op.kind == kTranspose) op.axes = Permute(program.ops[before].axes, op.axes);
      op.inputs = program.ops[before].inputs;
    }
    const bool moves = op.kind == kTranspose && op.axes != IdentityPermutation(Rank(op.axes));
    if (!moves && program.shape(op.inputs[0]) == program.shape(op.output))
      same[op.output] = op.inputs[0];
  }
  for (ir::Port& port : program.outputs) port.tensor = same[port.tensor];
  program.RemoveUnusedOps();
}

std::vector<float> FloatsOf(const ir::Constant& constant) {
  std::vector<float> values(NumElements(constant.shape()));
  if (constant.type() == DataType::kFloat32) {
    constant.CopyRowMajor(reinterpret_cast<char*>(values.data()));
  } else {
    std::ranges::transform(constant.Reals(), values.begin(),
                           [](double value) { return static_cast<float>(value); });
  }
  return values;
}

ir::Constant FloatConstant(Shape shape, std::span<const float> values) {
  return ir::Constant::FromValues<float>(DataType::kFloat32, std::move(shape), values);
}

TensorId ApplyGains(ir::Builder& b, TensorId x, int axis, std::span<const double> gains,
                    std::vector<double> biases) {
  const Shape in = b.shape(x);
  const auto channels = std::ssize(gains);
  biases.resize(channels);
  const bool is_image = Rank(in) == 4 && axis == kChannelAxis;
  // The layout pass cancels the transposes.
  const Permutation order = is_image ? IdentityPermutation(4) : Permutation{0, 2, 1, 3};
  x = b.Transpose(b.Reshape(x, is_image ? in
                                        : Shape{1, Product(in, 0, axis), channels,
                                                Product(in, axis + 1, Rank(in))}),
                  order);
  x = b.Add({.kind = kDepthwiseConv,
             .inputs = {x},
             .filter = std::make_shared<const ir::Filter>(ir::Filter{
                 ir::Constant::FromReals({channels, 1, 1, 1}, gains), std::move(biases)})},
            b.shape(x));
  return b.Reshape(b.Transpose(x, order), in);
}

TensorId ApplyLinear(ir::Builder& b, TensorId x, ir::Constant weights, std::vector<double> biases) {
  const int64_t features = weights.shape()[0];
  biases.resize(features);
  return b.Add({.kind = kFullyConnected,
                .inputs = {x},
                .filter = std::make_shared<const ir::Filter>(
                    ir::Filter{std::move(weights), std::move(biases)})},
               {b.shape(x)[0], features});
}

TensorId MultiplyMatrices(ir::Builder& b, TensorId left, TensorId right) {
  const Shape l = b.shape(left), r = b.shape(right);
  Require(Rank(l) >= 2 && Rank(r) >= 2 && l.back() == r.end()[-2], "its matrices do not fit");
  std::optional<Shape> out = Broadcast({l.begin(), l.end() - 2}, {r.begin(), r.end() - 2});
  if (!out) Refuse("its matrices do not fit");
  const int64_t batch = NumElements(*out);
  const auto flat = [&](TensorId x, const Shape& own) {
    Shape full = *out;
    full.insert(full.end(), own.end() - 2, own.end());
    return b.Reshape(b.Expand(x, full), {batch, own.end()[-2], own.back()});
  };
  const TensorId first = flat(left, l);
  const TensorId product = b.Add({.kind = kBatchMatMul, .inputs = {first, flat(right, r)}},
                                 {batch, l.end()[-2], r.back()});
  out->insert(out->end(), {l.end()[-2], r.back()});
  return b.Reshape(product, *out);
}

double ErrorFunction(double x) { return std::erf(x); }

bool IsErrorFunction(const Op& op) {
  const auto* plain = op.function ? op.function->target<double (*)(double)>() : nullptr;
  return plain != nullptr && *plain == ErrorFunction;
}

}  // namespace nforge::core::quantizer
