#ifndef NFORGE_CORE_OPS_VERIFIED_GRAPH_H_
#define NFORGE_CORE_OPS_VERIFIED_GRAPH_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/ops/call.h"

namespace nforge::core {

// What is wrong with the names and kinds of a call's arguments. Empty if they fit the signature.
std::string FindArgumentFault(const Graph& graph, NodeId id, const Operator& op);

// A graph whose calls of known operators have valid arguments, and the results that those operators
// would give. Later stages rely on that and check none of it again.
class VerifiedGraph : public Graph {
 public:
  static absl::StatusOr<VerifiedGraph> Verify(Graph graph);

  // Null for an input, a constant, or a call of an unknown operator.
  const Operator* op(NodeId id) const { return operators_[id]; }
  // Only of a known operator.
  Call call(NodeId id) const { return {*this, id, *operators_[id]}; }

  bool Is(NodeId id, Role role) const { return op(id) != nullptr && op(id)->role == role; }
  // A call that does work at run time: not quantization, tuple access or arithmetic on constants.
  bool IsComputing(NodeId id) const;
  int64_t Macs(NodeId id) const;

  // Each of `dequantizes` reads a quantize. Its readers get that call's operand instead. Nodes keep
  // their ids, so the calls that nothing reads any more become assertions, which do nothing.
  void RemoveRoundings(std::span<const NodeId> dequantizes);

 private:
  explicit VerifiedGraph(Graph graph) : Graph(std::move(graph)) {}

  std::vector<const Operator*> operators_;
};

// Whether it rounds any value that depends on its inputs, or takes such values.
bool IsQuantized(const Graph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_VERIFIED_GRAPH_H_
