#include "core/passes/legalize/constant_calls.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "core/base/refusal.h"
#include "core/graph/aten_names.h"
#include "core/ir/stored_values.h"

namespace nforge::core {
namespace {

using Reals = std::vector<double>;

// Nothing has checked these calls' arguments, so each accessor throws Refusal for what does not
// fit.
class ConstantCall {
 public:
  ConstantCall(const Node& node, absl::FunctionRef<const ir::Constant*(NodeId)> value_of)
      : node_(node), value_of_(value_of), out_(PadToRank(node.type().shape, 1)) {}

  const Shape& out() const { return out_; }
  Reals Zeros() const { return Reals(NumElements(out_)); }

  Value Get(std::string_view name) const {
    const auto found = std::ranges::find(node_.arguments, name, &Argument::name);
    return found == node_.arguments.end() ? Value{} : found->value;
  }
  double Number(std::string_view name, double if_absent) const {
    Require(Get(name).is_number() || Get(name).kind == Value::kNone, "no number");
    return Get(name).is_number() ? Get(name).real : if_absent;
  }
  ir::Constant Operand(std::string_view name) const {
    const Value value = Get(name);
    Require(value.is_number() || value.kind == Value::kNode, "no operand");
    return value.is_number() ? ir::Constant::Scalar(value.real) : *value_of_(value.node());
  }
  // One value for each element of the result.
  Reals Spread(std::string_view name) const {
    const ir::Constant operand = Operand(name);
    Require(Broadcast(operand.shape(), out_) == out_, "no broadcast");
    return operand.Reshaped(PadToRank(operand.shape(), Rank(out_))).Expanded(out_).Reals();
  }

 private:
  const Node& node_;
  absl::FunctionRef<const ir::Constant*(NodeId)> value_of_;
  Shape out_;
};

template <auto kAt>
Reals OfPairs(const ConstantCall& call) {
  Reals values = call.Spread("self");
  Reals others = call.Spread(call.Get("exponent").kind != Value::kNone ? "exponent" : "other");
  const double alpha = call.Number("alpha", 1);
  for (size_t i = 0; i < values.size(); ++i) values[i] = kAt(values[i], alpha * others[i]);
  return values;
}

template <auto kAt>
Reals OfEach(const ConstantCall& call) {
  Reals values = call.Spread("self");
  for (double& value : values) value = kAt(value);
  return values;
}

template <int kValue>
Reals AllAlike(const ConstantCall& call) {
  return Reals(NumElements(call.out()), call.Number("fill_value", call.Number("s", kValue)));
}

Reals Counting(const ConstantCall& call) {
  Reals values = call.Zeros();
  const double start = call.Number("start", 0), step = call.Number("step", 1);
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return values;
}

Reals Choice(const ConstantCall& call) {
  Reals values = call.Spread("self");
  const Reals conditions = call.Spread("condition"), others = call.Spread("other");
  for (size_t i = 0; i < values.size(); ++i) values[i] = conditions[i] != 0 ? values[i] : others[i];
  return values;
}

Reals Filling(const ConstantCall& call) {
  Reals values = call.Spread("self");
  const Reals mask = call.Spread("mask"), fills = call.Spread("value");
  for (size_t i = 0; i < values.size(); ++i) values[i] = mask[i] != 0 ? fills[i] : values[i];
  return values;
}

template <int kSide>
Reals Triangle(const ConstantCall& call) {
  Require(Rank(call.out()) >= 2, "no matrix");
  Reals values = call.Spread("self");
  const int64_t rows = call.out()[Rank(call.out()) - 2], columns = call.out().back();
  const double diagonal = call.Number("diagonal", 0);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t above = i % columns - i / columns % rows;
    if (kSide * (static_cast<double>(above) - diagonal) < 0) values[i] = 0;
  }
  return values;
}

Reals RunningSum(const ConstantCall& call) {
  Reals values = call.Spread("self");
  const int axis = RequireAxis(call.Get("dim").integer, Rank(call.out()));
  const int64_t inner = Product(call.out(), axis + 1, Rank(call.out()));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i / inner % call.out()[axis] > 0) values[i] += values[i - inner];
  }
  return values;
}

Reals Rows(const ConstantCall& call) {
  const ir::Constant table = call.Operand("weight");
  Reals values;
  const Reals indices = call.Operand("indices").Reals();
  Require(Rank(table.shape()) == 2 &&
              NumElements({std::ssize(indices), table.shape()[1]}) == NumElements(call.out()),
          "no table");
  for (const double index : indices) {
    Require(index >= 0 && index < static_cast<double>(table.shape()[0]), "no row");
    const Reals row = table.Sliced(0, static_cast<int64_t>(index), 1, 1).Reals();
    values.insert(values.end(), row.begin(), row.end());
  }
  return values;
}

// Matrices, each with the whole batch or with none of it, or two vectors' outer product.
Reals MatrixProduct(const ConstantCall& call) {
  const bool is_outer = call.Get("vec2").kind == Value::kNode;
  const ir::Constant left = call.Operand("self"),
                     right = call.Operand(is_outer                                ? "vec2"
                                          : call.Get("mat2").kind == Value::kNode ? "mat2"
                                                                                  : "other");
  Require(
      Rank(call.out()) >= 2 && (is_outer || std::min(Rank(left.shape()), Rank(right.shape())) >= 2),
      "no matrices");
  const int64_t rows = call.out()[Rank(call.out()) - 2], columns = call.out().back(),
                depth = is_outer ? 1 : left.shape().back(), count = NumElements(call.out());
  CostLimit::Use(count, depth);
  const Reals a = left.Reals(), b = right.Reals();
  const int64_t batch = count / (rows * columns);
  Require((std::ssize(a) == rows * depth || std::ssize(a) == batch * rows * depth) &&
              (std::ssize(b) == depth * columns || std::ssize(b) == batch * depth * columns),
          "no batches");
  Reals values(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = i / columns * depth % std::ssize(a),
                  matrix = i / (rows * columns) * depth * columns % std::ssize(b);
    for (int64_t k = 0; k < depth; ++k)
      values[i] += a[row + k] * b[matrix + k * columns + i % columns];
  }
  return values;
}

constexpr std::pair<std::string_view, Reals (*)(const ConstantCall&)> kEvaluations[] = {
    {"arange", Counting},
    {"full full_like new_full scalar_tensor zeros zeros_like new_zeros", AllAlike<0>},
    {"ones ones_like new_ones", AllAlike<1>},
    {"to _to_copy type_as", OfEach<std::identity{}>},
    {"neg", OfEach<std::negate{}>},
    {"abs", OfEach<[](double x) { return std::abs(x); }>},
    {"logical_not", OfEach<std::logical_not{}>},
    {"add", OfPairs<std::plus{}>},
    {"sub", OfPairs<std::minus{}>},
    {"mul", OfPairs<std::multiplies{}>},
    {"pow", OfPairs<[](double a, double b) { return std::pow(a, b); }>},
    {"floor_divide", OfPairs<[](double a, double b) { return std::floor(a / b); }>},
    {"remainder", OfPairs<[](double a, double b) { return a - b * std::floor(a / b); }>},
    {"eq", OfPairs<std::equal_to{}>},
    {"ne", OfPairs<std::not_equal_to{}>},
    {"lt", OfPairs<std::less{}>},
    {"le", OfPairs<std::less_equal{}>},
    {"gt", OfPairs<std::greater{}>},
    {"ge", OfPairs<std::greater_equal{}>},
    {"logical_and", OfPairs<std::logical_and{}>},
    {"logical_or", OfPairs<std::logical_or{}>},
    {"where", Choice},
    {"masked_fill", Filling},
    {"tril", Triangle<-1>},
    {"triu", Triangle<1>},
    {"cumsum", RunningSum},
    {"embedding", Rows},
    {"mm bmm matmul outer", MatrixProduct},
};

ir::Constant WithType(DataType type, const Shape& shape, const Reals& values) {
  if (IsFloat(type)) return ir::Constant::FromReals(shape, values);
  return ir::WithStorageOf(type, [&]<typename T>(T) {
    // Beyond this, a number may have been rounded on its way here.
    const ir::Interval exact = ir::Interval{-0x1p24, 0x1p24}.Clamp(
        ir::Interval{static_cast<double>(std::numeric_limits<T>::lowest()),
                     static_cast<double>(std::numeric_limits<T>::max())});
    std::vector<T> stored;
    for (double value : values) {
      if (type == DataType::kBool) value = value != 0 ? 1 : 0;
      Require(exact.Contains({value, value}), "too large");
      stored.push_back(static_cast<T>(value));
    }
    return ir::Constant::FromValues<T>(type, shape, stored);
  });
}

}  // namespace

std::optional<ir::Constant> EvaluateConstantCall(
    const Graph& graph, NodeId id, absl::FunctionRef<const ir::Constant*(NodeId)> value_of) try {
  const Node& node = graph[id];
  // Narrower floats would round at each step.
  if (node.results.size() != 1 ||
      (IsFloat(node.type().type) && node.type().type != DataType::kFloat32))
    return std::nullopt;
  std::string_view name = AtenName(node.op);
  if (name == "bitwise_not" && node.type().type == DataType::kBool) name = "logical_not";
  for (const auto& [names, evaluate] : kEvaluations) {
    if (!absl::c_linear_search(absl::StrSplit(names, ' '), name)) continue;
    const ConstantCall call(node, value_of);
    CostLimit::Use(NumElements(call.out()), sizeof(double));
    return WithType(node.type().type, call.out(), evaluate(call));
  }
  return std::nullopt;
} catch (const Refusal&) {
  return std::nullopt;
}

}  // namespace nforge::core
