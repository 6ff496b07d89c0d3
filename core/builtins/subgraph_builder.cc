#include "core/builtins/subgraph_builder.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/cost_limit.h"
#include "core/builtins/micro_kernels.h"
#include "core/builtins/tidy_subgraph.h"
#include "core/evaluate/kernels/kernel.h"
#include "core/ir/stored_values.h"
#include "core/target/target.h"

namespace nforge::core::builtins {
namespace {

using enum Builtin;
using litert::TensorType;

Shape Broadcasted(const Shape& a, const Shape& b) {
  const std::optional<Shape> out = Broadcast(a, b);
  if (!out) Refuse(ToString(a), " and ", ToString(b), " cannot be broadcast");
  return *out;
}

OptionsTable OptionsOf(Builtin code) {
  const auto plain = [](Options type) {
    return OptionsTable::Make(type, litert::CreateDefaultOptions);
  };
  if (code == ADD) return plain(Options::Add);
  if (code == SUB) return plain(Options::Sub);
  if (code == MUL) return plain(Options::Mul);
  if (code == DIV) return plain(Options::Div);
  return code == SOFTMAX ? OptionsTable::Make(Options::Softmax, litert::CreateSoftmaxOptions, 1.0F)
                         : OptionsTable();
}

// The positions of the inputs that an operator copies its result's elements from. Empty if it
// computes them.
std::vector<int> MovedInputs(Builtin code, size_t count) {
  if (code == SELECT_V2) return {1, 2};
  if (code == PADV2) return {0, 2};
  if (code == RESHAPE || code == TRANSPOSE || code == SLICE || code == GATHER || code == PAD ||
      code == MIRROR_PAD)
    return {0};
  std::vector<int> all(code == CONCATENATION ? count : 0);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace

Document::Tensor SubgraphBuilder::Like(int x, Shape shape) const {
  const Document::Tensor& model = graph_.tensors[x];
  return {.type = model.type,
          .shape = std::move(shape),
          .scales = model.scales,
          .zero_points = model.zero_points};
}

int SubgraphBuilder::AddTensor(Document::Tensor tensor) {
  const int index = static_cast<int>(graph_.tensors.size());
  if (tensor.name.empty())
    tensor.name = absl::StrCat(tensor.data.size() > 0 ? "" : name_, "#", index);
  CostLimit::Keep(
      static_cast<int64_t>(2 * sizeof tensor + tensor.name.size() + 12 * tensor.scales.size()));
  graph_.tensors.push_back(std::move(tensor));
  return index;
}

void SubgraphBuilder::AddOperator(Document::Operator op) {
  graph_.operators.push_back(std::move(op));
  is_kept_.push_back(false);
}

void SubgraphBuilder::AddKept(Document::Operator op) {
  AddOperator(std::move(op));
  is_kept_.back() = true;
}

int SubgraphBuilder::Add(Builtin code, std::vector<int> inputs, Document::Tensor result,
                         OptionsTable options) {
  const std::vector<int> values = MovedInputs(code, inputs.size());
  // On 8 bits, these three would take the scales into account, and the stored values are meant.
  const bool reads_scales =
      Is8Bit(litert::DataTypeOf(result.type)) && (values.size() > 1 || code == PAD);
  if (!values.empty() && (reads_scales || !Runs(code, result.type)))
    return MoveInFloat(code, std::move(inputs), values, result, options);
  const bool fits_float =
      values.empty() ? code == CAST || code == ARG_MAX || code == ARG_MIN
                     : std::ranges::all_of(values, [&](int i) { return FitsFloat(inputs[i]); });
  const int output = AddAsItIs(code, std::move(inputs), std::move(result), std::move(options));
  if (fits_float && type(output) == TensorType::INT32) fits_float_.insert(output);
  return output;
}

bool SubgraphBuilder::Runs(Builtin code, TensorType type) const {
  return is_for_evaluator() || MicroRuns(code, type);
}

std::pair<int, Permutation> SubgraphBuilder::Untransposed(int x) const {
  const auto found = transposed_.find(x);
  if (found == transposed_.end()) return {x, {}};
  return {found->second.first, Inverse(found->second.second)};
}

bool SubgraphBuilder::PrefersChannelsLast(std::span<const int> operands) const {
  // It may add a TRANSPOSE for each branch, which a board has no memory to spare for.
  return is_for_evaluator() &&
         std::ranges::all_of(operands, [this](int x) { return Rank(shape(x)) <= 4; }) &&
         std::ranges::any_of(operands,
                             [this](int x) { return Untransposed(x).second == ChannelsLast(); });
}

int SubgraphBuilder::Unary(Builtin code, int x, OptionsTable options) {
  if (PrefersChannelsLast({&x, 1}))
    return FromChannelsLast(Unary(code, ToChannelsLast(x), std::move(options)));
  const int result = Add(code, {x}, Like(x, shape(x)), std::move(options));
  if (code == CUSTOM) graph_.operators.back().custom_code = evaluate::kErfOperator;
  return result;
}

int SubgraphBuilder::Pad(Builtin code, int x, const Dims& amounts, double value,
                         OptionsTable options) {
  if (PrefersChannelsLast({&x, 1})) {
    Dims moved;
    for (const int64_t axis : ChannelsLast())
      moved.insert(moved.end(), {amounts[2 * axis], amounts[2 * axis + 1]});
    return FromChannelsLast(Pad(code, ToChannelsLast(x), moved, value, std::move(options)));
  }
  Shape out = shape(x);
  for (size_t i = 0; i < amounts.size(); ++i) out[i / 2] += amounts[i];
  std::vector<int> inputs = {x, Integers(amounts, {Rank(out), 2})};
  if (value != 0) inputs.push_back(Scalar(value, type(x)));
  return Add(value != 0 ? PADV2 : code, std::move(inputs), Like(x, out), std::move(options));
}

int SubgraphBuilder::MoveInFloat(Builtin code, std::vector<int> inputs, std::span<const int> values,
                                 const Document::Tensor& result, const OptionsTable& options) {
  const auto moved = [&](std::vector<int> operands) {
    for (const int i : values) operands[i] = Cast(operands[i], TensorType::FLOAT32);
    return Cast(AddAsItIs(code, std::move(operands), {.shape = result.shape}, options),
                result.type);
  };
  if (std::ranges::all_of(values, [&](int i) { return FitsFloat(inputs[i]); }))
    return moved(std::move(inputs));
  // The two halves of a large integer each fit.
  constexpr double kHalf = 1 << 16;
  std::vector<int> high = inputs;
  for (const int i : values) {
    high[i] = Binary(DIV, inputs[i], kHalf);
    inputs[i] = Binary(SUB, inputs[i], Binary(MUL, high[i], kHalf));
  }
  const int low = moved(std::move(inputs));
  return Binary(ADD, Binary(MUL, moved(std::move(high)), kHalf), low);
}

ir::Constant SubgraphBuilder::StoredValues(int x) const {
  const Document::Tensor& tensor = graph_.tensors[x];
  return {litert::DataTypeOf(tensor.type), tensor.shape, tensor.data};
}

bool SubgraphBuilder::FitsFloat(int x) const {
  if (type(x) != TensorType::INT32 || fits_float_.contains(x)) return true;
  return graph_.tensors[x].data.size() > 0 && StoredValues(x).RealRange().magnitude() <= 1 << 24;
}

int SubgraphBuilder::AddAsItIs(Builtin code, std::vector<int> inputs, Document::Tensor result,
                               OptionsTable options) {
  if (NumElements(result.shape) == 0 || NumElements(result.shape) > INT32_MAX)
    Refuse("a tensor has the shape ", ToString(result.shape));
  const int output = AddTensor(std::move(result));
  AddOperator({code,
               std::move(inputs),
               {output},
               options.bytes.empty() ? OptionsOf(code) : std::move(options)});
  return output;
}

int SubgraphBuilder::Constant(const ir::Constant& constant) {
  const Shape& shape = constant.shape();
  Require(NumElements(shape) > 0, "a constant is empty");
  DataType type = constant.quantization() != nullptr || IsFloat(constant.type())
                      ? DataType::kFloat32
                      : constant.type();
  if (type == DataType::kInt64) {
    Dims values;
    for (const double value : constant.Reals())
      values.push_back(static_cast<int64_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX)));
    return Integers(values, shape);
  }
  const auto store = [&] {
    CostLimit::Keep(constant.bytes());
    return (type == constant.type() ? constant : ir::Constant::FromReals(shape, constant.Reals()))
        .RowMajor();
  };
  constexpr int64_t kLeastSharedBytes = 4096;
  if (constant.bytes() < kLeastSharedBytes)
    return AddTensor({.type = litert::TensorTypeOf(type), .shape = shape, .data = store()});
  const ir::ChannelQuant* quant = constant.quantization();
  auto& known = stored_[constant.ViewKey()];
  const auto found = std::ranges::find_if(known, [&](const auto& entry) {
    const ir::ChannelQuant* other = entry.first.quantization();
    return quant == other ||
           (quant != nullptr && other != nullptr &&
            entry.first.channel_axis() == constant.channel_axis() &&
            quant->scales == other->scales && quant->zero_points == other->zero_points);
  });
  const SharedBytes data =
      found != known.end() ? found->second : known.emplace_back(constant, store()).second;
  return AddTensor({.type = litert::TensorTypeOf(type), .shape = shape, .data = data});
}

int SubgraphBuilder::Scalar(double value, TensorType type) {
  return Cast(type == TensorType::INT32
                  ? Integers({static_cast<int64_t>(std::clamp<double>(std::isnan(value) ? 0 : value,
                                                                      INT32_MIN, INT32_MAX))},
                             {})
                  : Constant(ir::Constant::Scalar(value).Reshaped({})),
              type);
}

int SubgraphBuilder::Integers(const Dims& values, const Shape& shape) {
  const std::vector<int32_t> narrow(values.begin(), values.end());
  return AddTensor(
      {.type = TensorType::INT32,
       .shape = shape,
       .data = ir::Constant::FromValues<int32_t>(DataType::kInt32, shape, narrow).RowMajor()});
}

int SubgraphBuilder::Copy(int x, Document::Tensor result) {
  const std::vector<int32_t> sizes(result.shape.begin(), result.shape.end());
  std::vector<int> inputs = {x};
  // A constant cannot be empty, so the options alone say that the result has no axes.
  if (!sizes.empty()) inputs.push_back(Integers(result.shape));
  return Add(RESHAPE, std::move(inputs), std::move(result),
             OptionsTable::Make(Options::Reshape, litert::CreateReshapeOptionsDirect, &sizes));
}

int SubgraphBuilder::Reshape(int x, const Shape& out) {
  if (shape(x) == out) return x;
  if (NumElements(shape(x)) != NumElements(out))
    Refuse(ToString(shape(x)), " cannot be viewed as ", ToString(out));
  Document::Tensor result = Like(x, out);
  result.data = graph_.tensors[x].data;
  return result.data.size() > 0 ? AddTensor(std::move(result)) : Copy(x, std::move(result));
}

int SubgraphBuilder::Transpose(int x, const Permutation& order) {
  Require(order.size() == shape(x).size() && IsPermutation(order),
          "a tensor has other axes than its operator needs");
  if (const auto found = transposed_.find(x); found != transposed_.end()) {
    const auto [source, earlier] = found->second;
    return Transpose(source, Permute(earlier, order));
  }
  const Shape out = Permute(shape(x), order);
  const Transposition merged = Coalesce({shape(x), order});
  if (Rank(merged.shape) < 2) return Reshape(x, out);
  if (graph_.tensors[x].data.size() > 0 && graph_.tensors[x].scales.empty())
    return Constant(StoredValues(x).Transposed(order));
  Require(is_for_evaluator() || Rank(merged.shape) <= kMaxMicroRank, "it transposes ",
          Rank(merged.shape), " axes");
  const Transposition move = Rank(order) <= kMaxMicroRank ? Transposition{shape(x), order} : merged;
  const int result = Reshape(Add(TRANSPOSE, {Reshape(x, move.shape), Integers(move.permutation)},
                                 Like(x, Permute(move.shape, move.permutation))),
                             out);
  transposed_[result] = {x, order};
  return result;
}

int SubgraphBuilder::Slice(int x, const Dims& start, const Shape& out) {
  if (out == shape(x)) return x;
  if (PrefersChannelsLast({&x, 1}))
    return FromChannelsLast(
        Slice(ToChannelsLast(x), Permute(start, ChannelsLast()), Permute(out, ChannelsLast())));
  return Add(SLICE, {x, Integers(start), Integers(out)}, Like(x, out));
}

int SubgraphBuilder::Slice(int x, int axis, int64_t start, int64_t count) {
  Shape out = shape(x);
  Dims starts(out.size());
  Require(start >= 0 && count > 0 && start + count <= out[axis],
          "a slice is empty, or outside its tensor");
  starts[axis] = start;
  out[axis] = count;
  return Slice(x, starts, out);
}

int SubgraphBuilder::Concat(std::vector<int> parts, int axis) {
  if (PrefersChannelsLast(parts)) {
    for (int& part : parts) part = ToChannelsLast(part);
    return FromChannelsLast(
        Concat(std::move(parts), static_cast<int>(Inverse(ChannelsLast())[axis])));
  }
  while (parts.size() > 1) {
    std::vector<int> joined;
    for (size_t first = 0; first < parts.size(); first += kMaxMicroJoined) {
      const auto group =
          std::span(parts).subspan(first, std::min<size_t>(kMaxMicroJoined, parts.size() - first));
      Shape out = shape(group[0]);
      for (const int part : group.subspan(1)) {
        Shape own = shape(part);
        Require(own.size() == out.size() && type(part) == type(group[0]),
                "its tensors differ in rank or type");
        out[axis] = own[axis] += out[axis];
        Require(own == out, "its tensors do not fit together");
      }
      joined.push_back(
          group.size() == 1
              ? group[0]
              : Add(CONCATENATION, {group.begin(), group.end()}, Like(group[0], out),
                    OptionsTable::Make(Options::Concatenation, litert::CreateConcatenationOptions,
                                       axis, litert::Activation::NONE)));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

int SubgraphBuilder::Cast(int x, TensorType to) {
  if (type(x) == to) return x;
  if (graph_.tensors[x].data.size() > 0 && to == TensorType::FLOAT32)
    return Constant(ir::Constant::FromReals(shape(x), StoredValues(x).Reals()));
  if (is_for_evaluator()) return Add(CAST, {x}, {.type = to, .shape = shape(x)});
  // Older releases of TFLite Micro cast nothing to booleans. All know uint8 only in a QUANTIZE from
  // or to int8.
  if (to == TensorType::BOOL) return Binary(NOT_EQUAL, Cast(x, TensorType::FLOAT32), 0.0);
  if (type(x) == TensorType::UINT8) {
    if (graph_.tensors[x].scales.empty()) {
      graph_.tensors[x].scales = {1};
      graph_.tensors[x].zero_points = {0};
    }
    Document::Tensor shifted = Like(x, shape(x));
    shifted.type = TensorType::INT8;
    shifted.zero_points[0] -= 128;
    const int wide =
        Binary(ADD, Cast(Add(QUANTIZE, {x}, std::move(shifted)), TensorType::INT32), 128.0);
    fits_float_.insert(wide);
    return Cast(wide, to);
  }
  if (to == TensorType::UINT8) {
    const int shifted =
        Add(CAST, {Binary(SUB, Cast(x, TensorType::INT32), 128.0)},
            {.type = TensorType::INT8, .shape = shape(x), .scales = {1}, .zero_points = {-128}});
    return Add(QUANTIZE, {shifted},
               {.type = to, .shape = shape(x), .scales = {1}, .zero_points = {0}});
  }
  return Add(CAST, {x}, {.type = to, .shape = shape(x)});
}

Shape SubgraphBuilder::MergeAxes(std::span<int> operands, const Shape& out) {
  if (Rank(out) <= 4) return out;
  Shape merged;
  std::vector<Shape> shapes(operands.size());
  for (int axis = 0; axis < Rank(out); ++axis) {
    if (out[axis] == 1) continue;
    const auto size = [&](size_t i) { return PadToRank(shape(operands[i]), Rank(out))[axis]; };
    bool is_alike = !merged.empty();
    for (size_t i = 0; is_alike && i < operands.size(); ++i)
      is_alike = (shapes[i].back() == 1) == (size(i) == 1);
    if (!is_alike) {
      merged.push_back(1);
      for (Shape& own : shapes) own.push_back(1);
    }
    merged.back() *= out[axis];
    for (size_t i = 0; i < operands.size(); ++i) shapes[i].back() *= size(i);
  }
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = Reshape(operands[i], shapes[i]);
  return merged;
}

int SubgraphBuilder::Binary(Builtin code, int a, int b) {
  constexpr Builtin kComparisons[] = {EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL};
  if (PrefersChannelsLast(std::array{a, b})) {
    a = ToChannelsLast(a);
    return FromChannelsLast(Binary(code, a, ToChannelsLast(b)));
  }
  // Kernels for narrower integers take them for quantized values.
  TensorType common = type(a) == TensorType::FLOAT32 || type(b) == TensorType::FLOAT32
                          ? TensorType::FLOAT32
                          : TensorType::INT32;
  if (code == LOGICAL_AND || code == LOGICAL_OR) common = TensorType::BOOL;
  if (!Runs(code, common)) common = TensorType::FLOAT32;
  const Shape out = Broadcasted(shape(a), shape(b));
  int operands[] = {Cast(a, common), Cast(b, common)};
  const Shape merged = MergeAxes(operands, out);
  return Reshape(
      Add(code, {operands[0], operands[1]},
          {.type = std::ranges::count(kComparisons, code) > 0 ? TensorType::BOOL : common,
           .shape = merged}),
      out);
}

int SubgraphBuilder::Select(int condition, int a, int b) {
  const Shape out = Broadcasted(shape(condition), Broadcasted(shape(a), shape(b)));
  int operands[] = {Cast(condition, TensorType::BOOL), a, Cast(b, type(a))};
  const Shape merged = MergeAxes(operands, out);
  return Reshape(Add(SELECT_V2, {operands[0], operands[1], operands[2]}, Like(a, merged)), out);
}

int SubgraphBuilder::Clamp(int x, ir::Interval bounds) {
  if (bounds.lo > -ir::kInfinity) x = Binary(MAXIMUM, x, bounds.lo);
  return bounds.hi < ir::kInfinity ? Binary(MINIMUM, x, bounds.hi) : x;
}

int SubgraphBuilder::Reduce(Builtin code, int x, Dims axes) {
  Shape out = shape(x);
  for (int64_t& axis : axes) out[axis = RequireAxis(axis, Rank(out))] = 1;
  if (axes.empty()) return x;
  if (PrefersChannelsLast({&x, 1})) {
    for (int64_t& axis : axes) axis = Inverse(ChannelsLast())[axis];
    return FromChannelsLast(Reduce(code, ToChannelsLast(x), axes));
  }
  return Add(code, {x, Integers(axes)}, Like(x, out),
             OptionsTable::Make(Options::Reducer, litert::CreateReducerOptions, true));
}

int SubgraphBuilder::AlongAxis(Builtin code, int x, int axis) {
  Permutation order = IdentityPermutation(Rank(shape(x)));
  std::swap(order[RequireAxis(axis, Rank(order))], order.back());
  x = Transpose(x, order);
  const Shape all = shape(x);
  return Transpose(
      Reshape(Unary(code, Reshape(x, {NumElements(all) / all.back(), all.back()})), all), order);
}

int SubgraphBuilder::MatMul(int a, int b) {
  const Shape left = shape(a), right = shape(b);
  Require(Rank(left) >= 2 && Rank(right) >= 2 && left.back() == right[Rank(right) - 2],
          "its matrices do not fit");
  Shape out = Broadcasted({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  out.insert(out.end(), {left[Rank(left) - 2], right.back()});
  return Add(BATCH_MATMUL, {a, b}, Like(a, out),
             OptionsTable::Make(Options::BatchMatMul, litert::CreateDefaultOptions));
}

Document::Subgraph SubgraphBuilder::Finish(std::vector<int> inputs, std::vector<int> outputs,
                                           std::vector<int>* final_index) && {
  graph_.inputs = std::move(inputs);
  graph_.outputs = std::move(outputs);
  RemoveUnusedOperators(graph_, is_kept_);
  const std::vector<std::vector<int>> endangered =
      is_for_evaluator() ? std::vector<std::vector<int>>(graph_.operators.size())
                         : FindEndangeredInputs(graph_);
  std::vector<Document::Operator> operators = std::exchange(graph_.operators, {});
  for (size_t i = 0; i < operators.size(); ++i) {
    for (const int input : endangered[i]) {
      int& x = operators[i].inputs[input];
      x = Add(SLICE, {x, Integers(Dims(shape(x).size())), Integers(shape(x))}, Like(x, shape(x)));
    }
    AddOperator(std::move(operators[i]));
  }
  std::vector<int> number = RemoveUnusedTensors(graph_);
  if (final_index != nullptr) *final_index = std::move(number);
  return std::move(graph_);
}

}  // namespace nforge::core::builtins
