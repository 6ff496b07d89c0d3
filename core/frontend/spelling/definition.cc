#include "core/frontend/spelling/definition.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "core/base/refusal.h"
#include "core/builtins/argument_of.h"
#include "core/graph/aten_names.h"

namespace nforge::core::spelling {

bool SpelledCall::Is(std::string_view name) const {
  const std::string_view own = AtenName(node_.op);
  return (IsAtenInPlace(node_.op) ? absl::StripSuffix(own, "_") : own) == name;
}

bool SpelledCall::IsInOrder() const {
  if (node_.arguments.empty() || node_.arguments[0].value.kind != Value::kNode) return false;
  const Node& first = graph_[node_.arguments[0].value.node()];
  return first.results.size() == 1 && first.type().dim_order.empty() && !IsAtenView(first.op) &&
         first.op != "getitem";
}

const Value& SpelledCall::Get(std::string_view name) const {
  return builtins::ArgumentOf(node_, name);
}

int64_t SpelledCall::Int(std::string_view name, int64_t if_absent) const {
  Require(!Has(name) || Get(name).is_number(), "its argument '", name, "' is no number");
  return Has(name) ? std::clamp<int64_t>(Get(name).integer, -INT32_MAX, INT32_MAX) : if_absent;
}

Dims SpelledCall::Ints(std::string_view name) const {
  if (Get(name).kind != Value::kList) return Has(name) ? Dims{Int(name)} : Dims();
  Dims numbers;
  for (const Value& item : Get(name).items) {
    Require(item.is_number(), "its argument '", name, "' is no list of numbers");
    numbers.push_back(std::clamp<int64_t>(item.integer, -INT32_MAX, INT32_MAX));
  }
  return numbers;
}

Dims SpelledCall::Ints(std::string_view name, int count, int64_t if_absent) const {
  const Dims given = Ints(name);
  Require(Rank(given) <= 1 || Rank(given) == count, "its argument '", name,
          "' does not fit its input");
  return Rank(given) == count ? given : Dims(count, given.empty() ? if_absent : given[0]);
}

Dims SpelledCall::Axes(const Term& x, std::string_view name) const {
  return Ints(name).empty() || x.rank() == 0 ? IdentityPermutation(x.rank()) : Ints(name);
}

Term SpelledCall::In(const Value& value) {
  if (value.is_number())
    return Anchor().Filled(
        value.kind == Value::kReal || IsFloat(out().type) ? DataType::kFloat32 : DataType::kInt64,
        {}, value.real);
  if (value.kind != Value::kNode) return {};
  const Node& operand = graph_[value.node()];
  Require(operand.results.size() == 1 && NumElements(operand.type().shape) > 0,
          "an operand is empty, or no tensor");
  Require(!IsFloat(operand.type().type) || operand.type().type == DataType::kFloat32,
          "it computes on ", Name(operand.type().type));
  Ref& input = inputs_[value.node()];
  if (!input) {
    input = writer_.Input(operand.type().type, operand.type().shape);
    operands_.push_back(value.node());
  }
  return {writer_, input};
}

Term SpelledCall::In(std::string_view name) {
  const Term x = In(Get(name));
  Require(static_cast<bool>(x), "it lacks '", name, "'");
  return x;
}

Term SpelledCall::In() {
  Require(!node_.arguments.empty(), "it has no arguments");
  return In(node_.arguments[0].name);
}

std::vector<Term> SpelledCall::List(std::string_view name) {
  std::vector<Term> terms;
  for (const Value& item : Get(name).items) {
    Require(item.kind == Value::kNode, "its argument '", name, "' is no list of tensors");
    terms.push_back(In(item));
  }
  Require(!terms.empty(), "it lacks '", name, "'");
  return terms;
}

Indices SpelledCall::IndicesIn(const Value& value) {
  Require(value.kind == Value::kNode, "it lacks its indices");
  Indices indices = {In(value)};
  if (!constants_.Has(value.node()) || !IsInteger(indices.term.type())) return indices;
  Dims& known = indices.known.emplace();
  for (const double index : constants_.Get(value.node())->Reals())
    known.push_back(static_cast<int64_t>(std::clamp<double>(index, -INT32_MAX, INT32_MAX)));
  return indices;
}

Term SpelledCall::Nonzero(const Value& value) {
  const bool is_zero = value.kind == Value::kNode && constants_.Has(value.node()) &&
                       constants_.Get(value.node())->RealRange().magnitude() == 0;
  return is_zero ? Term() : In(value);
}

}  // namespace nforge::core::spelling
