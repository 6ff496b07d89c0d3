#include "core/ops/call.h"

namespace nforge::core {

const Value& Call::Get(std::string_view name) const {
  for (const Argument& argument : node().arguments) {
    if (argument.name == name) return argument.value;
  }
  for (const Parameter& parameter : operator_.parameters) {
    if (parameter.name == name && parameter.default_value) return *parameter.default_value;
  }
  static constexpr Value kNone;
  return kNone;
}

Dims Call::Ints(std::string_view name) const {
  const Value& value = Get(name);
  if (value.kind == Value::kInteger) return {value.integer};
  Dims values;
  for (const Value& item : value.items) values.push_back(item.integer);
  return values;
}

Dims Call::Ints(std::string_view name, int count, int64_t if_empty) const {
  Dims values = Ints(name);
  if (values.size() > 1) return values;
  return Dims(count, values.empty() ? if_empty : values[0]);
}

const Shape& Call::ShapeOf(std::string_view name) const {
  static const Shape kScalar;
  const Value& value = Get(name);
  return value.kind == Value::kNode ? graph_[value.node()].type().shape : kScalar;
}

}  // namespace nforge::core
