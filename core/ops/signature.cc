#include "core/ops/signature.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace nforge::core {
namespace {

constexpr unsigned Bit(Value::Kind kind) { return 1U << kind; }

unsigned KindsOf(std::string_view type) {
  constexpr unsigned kNumber = Bit(Value::kInteger) | Bit(Value::kReal) | Bit(Value::kBoolean);
  if (type == "Tensor" || type == "Tuple") return Bit(Value::kNode);
  if (type == "Index") return Bit(Value::kNode) | Bit(Value::kNone);
  if (type == "Scalar" || type == "float") return kNumber;
  if (type == "Operand") return kNumber | Bit(Value::kNode);
  if (type == "int") return Bit(Value::kInteger);
  if (type == "bool") return Bit(Value::kBoolean) | Bit(Value::kInteger);
  if (type == "str") return Bit(Value::kText);
  if (type == "dtype") return Bit(Value::kDataType);
  return type == "any" ? ~Bit(Value::kNode) : 0;
}

Value ParseDefault(std::string_view text) {
  if (text == "None") return {};
  if (text == "[]") return {.kind = Value::kList};
  if (text == "True") return {Value::kBoolean, 1, 1};
  if (text == "False") return {Value::kBoolean, 0, 0};
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) {
    return {Value::kInteger, integer, static_cast<double>(integer)};
  }
  if (double real = 0; absl::SimpleAtod(text, &real)) return {.kind = Value::kReal, .real = real};
  return {.kind = Value::kText, .text = text};
}

}  // namespace

bool Parameter::Accepts(const Value& value) const {
  const auto fits = [this](const Value& item) { return (kinds & Bit(item.kind)) != 0; };
  if (value.kind == Value::kNone && may_be_none) return true;
  if (!is_list) return fits(value);
  if (value.kind == Value::kList) return std::ranges::all_of(value.items, fits);
  return value.is_number() && fits(value);
}

std::vector<Parameter> ParseSignature(std::string_view signature) {
  std::vector<Parameter> parameters;
  for (const std::string_view text : absl::StrSplit(signature, ", ", absl::SkipEmpty())) {
    Parameter& parameter = parameters.emplace_back();
    const size_t space = text.find(' '), equals = text.find('=');
    parameter.type = text.substr(0, space);
    parameter.name = text.substr(0, equals).substr(space + 1);
    parameter.may_be_none = absl::ConsumeSuffix(&parameter.type, "?");
    parameter.is_list = absl::ConsumeSuffix(&parameter.type, "[]");
    parameter.kinds = KindsOf(parameter.type);
    if (equals != std::string_view::npos)
      parameter.default_value = ParseDefault(text.substr(equals + 1));
  }
  return parameters;
}

}  // namespace nforge::core
