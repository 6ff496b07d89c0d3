#ifndef NFORGE_CORE_OPS_CALL_H_
#define NFORGE_CORE_OPS_CALL_H_

#include <string_view>

#include "core/graph/graph.h"
#include "core/ops/operator.h"

namespace nforge::core {

// Typed access by name to the arguments of a call that fits its operator's signature.
class Call {
 public:
  Call(const Graph& graph, NodeId id, const Operator& op) : graph_(graph), id_(id), operator_(op) {}

  const Graph& graph() const { return graph_; }
  NodeId id() const { return id_; }
  const Node& node() const { return graph_[id_]; }

  // The argument or its default. None if the signature has no such parameter, so that one function
  // can serve related operators.
  const Value& Get(std::string_view name) const;
  bool Has(std::string_view name) const { return Get(name).kind != Value::kNone; }

  int64_t Int(std::string_view name) const { return Get(name).integer; }
  bool Bool(std::string_view name) const { return Get(name).integer != 0; }
  double Real(std::string_view name, double if_none = 0) const {
    return Has(name) ? Get(name).real : if_none;
  }
  std::string_view Text(std::string_view name) const { return Get(name).text; }
  DataType Type(std::string_view name) const { return static_cast<DataType>(Get(name).integer); }
  Dims Ints(std::string_view name) const;
  // One value for each of `count` axes, where a single one stands for all.
  Dims Ints(std::string_view name, int count, int64_t if_empty = 0) const;

  const std::vector<Parameter>& parameters() const { return operator_.parameters; }
  // The name of the first parameter, which is "self" in some schemas and "input" in others.
  std::string_view first() const { return operator_.parameters.front().name; }

  // A scalar has the shape [].
  const Shape& ShapeOf(std::string_view name) const;
  const Shape& in() const { return ShapeOf(first()); }
  const Shape& out() const { return node().type().shape; }

 private:
  const Graph& graph_;
  NodeId id_;
  const Operator& operator_;
};

// PyTorch's negative axes. A tensor of rank 0 counts as having one axis.
inline int WrapAxis(int64_t axis, int rank) {
  return static_cast<int>(axis < 0 ? axis + std::max(rank, 1) : axis);
}

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_CALL_H_
