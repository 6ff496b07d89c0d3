#include "core/backend/whole_model/subgraph_builder.h"

#include <algorithm>
#include <utility>

#include "core/backend/whole_model/tidy_subgraph.h"
#include "core/base/cost_limit.h"
#include "core/target/target.h"

namespace nforge::core::whole {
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
  CostLimit::Keep(constant.bytes());
  const ir::Constant stored =
      type == constant.type() ? constant : ir::Constant::FromReals(shape, constant.Reals());
  return AddTensor({.type = litert::TensorTypeOf(type), .shape = shape, .data = stored.RowMajor()});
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
  Require(Rank(merged.shape) <= kMaxMicroRank, "it transposes ", Rank(merged.shape), " axes");
  const Transposition move = Rank(order) <= kMaxMicroRank ? Transposition{shape(x), order} : merged;
  const int result = Reshape(Add(TRANSPOSE, {Reshape(x, move.shape), Integers(move.permutation)},
                                 Like(x, Permute(move.shape, move.permutation))),
                             out);
  transposed_[result] = {x, order};
  return result;
}

int SubgraphBuilder::Slice(int x, const Dims& start, const Shape& out) {
  return out == shape(x) ? x : Add(SLICE, {x, Integers(start), Integers(out)}, Like(x, out));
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
  // TFLite Micro casts nothing to booleans.
  if (to == TensorType::BOOL) return Binary(NOT_EQUAL, Cast(x, TensorType::FLOAT32), 0.0);
  return Add(CAST, {x}, {.type = to, .shape = shape(x)});
}

int SubgraphBuilder::Binary(Builtin code, int a, int b) {
  constexpr Builtin kComparisons[] = {EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL};
  if (type(a) != type(b)) {
    const TensorType common = type(a) == TensorType::FLOAT32 || type(b) == TensorType::FLOAT32
                                  ? TensorType::FLOAT32
                                  : TensorType::INT32;
    a = Cast(a, common);
    b = Cast(b, common);
  }
  return Add(code, {a, b},
             {.type = std::ranges::count(kComparisons, code) > 0 ? TensorType::BOOL : type(a),
              .shape = Broadcasted(shape(a), shape(b))});
}

int SubgraphBuilder::Select(int condition, int a, int b) {
  const Shape out = Broadcasted(shape(condition), Broadcasted(shape(a), shape(b)));
  return Add(SELECT_V2, {Cast(condition, TensorType::BOOL), a, Cast(b, type(a))}, Like(a, out));
}

int SubgraphBuilder::Clamp(int x, ir::Interval bounds) {
  if (bounds.lo > -ir::kInfinity) x = Binary(MAXIMUM, x, bounds.lo);
  return bounds.hi < ir::kInfinity ? Binary(MINIMUM, x, bounds.hi) : x;
}

int SubgraphBuilder::Reduce(Builtin code, int x, Dims axes) {
  Shape out = shape(x);
  for (int64_t& axis : axes) out[axis = RequireAxis(axis, Rank(out))] = 1;
  if (axes.empty()) return x;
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

Document::Subgraph SubgraphBuilder::Finish(std::vector<int> inputs, std::vector<int> outputs) && {
  graph_.inputs = std::move(inputs);
  graph_.outputs = std::move(outputs);
  RemoveUnusedOperators(graph_, is_kept_);
  const std::vector<std::vector<int>> endangered = FindEndangeredInputs(graph_);
  std::vector<Document::Operator> operators = std::exchange(graph_.operators, {});
  for (size_t i = 0; i < operators.size(); ++i) {
    for (const int input : endangered[i]) {
      int& x = operators[i].inputs[input];
      x = Add(SLICE, {x, Integers(Dims(shape(x).size())), Integers(shape(x))}, Like(x, shape(x)));
    }
    AddOperator(std::move(operators[i]));
  }
  RemoveUnusedTensors(graph_);
  return std::move(graph_);
}

}  // namespace nforge::core::whole
