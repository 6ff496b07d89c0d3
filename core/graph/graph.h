#ifndef NFORGE_CORE_GRAPH_GRAPH_H_
#define NFORGE_CORE_GRAPH_GRAPH_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/adjacency.h"
#include "core/base/data_type.h"
#include "core/base/permutation.h"
#include "core/base/shape.h"
#include "core/base/span_pool.h"

namespace nforge::core {

// A node's position in its graph. Operands have smaller ids than their users.
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

struct TensorType {
  DataType type = DataType::kUnspecified;
  Shape shape;
  // Empty if contiguous, also where a dim order moves only axes of size 1.
  Permutation dim_order;

  int64_t bytes() const { return NumElements(shape) * ByteSize(type); }
};

// An argument of a call.
struct Value {
  enum Kind : uint8_t { kNone, kNode, kInteger, kReal, kBoolean, kText, kDataType, kList };

  Kind kind = kNone;
  int64_t integer = 0;  // Also the node, the boolean or the data type.
  double real = 0;      // Also set for integers and booleans.
  std::string_view text;
  std::span<const Value> items;

  bool is_number() const { return kind == kInteger || kind == kReal || kind == kBoolean; }
  NodeId node() const { return static_cast<NodeId>(integer); }
};

struct Argument {
  std::string_view name;
  Value value;
};

// The call that stands for an operator of a .tflite which is not translated. Its first argument
// says why, and its second gives its MACs.
inline constexpr std::string_view kCarriedOp = "litert.carried";

struct Node {
  // A state is a constant that the graph updates. Its data is its first value.
  enum Kind : uint8_t { kInput, kConstant, kState, kCall };

  Kind kind = kInput;
  // Its value does not depend on the graph's inputs.
  bool is_static = false;
  // A state, or an input that the graph writes to.
  bool is_updated = false;
  // A call that the quantizer left in float on purpose.
  bool keep_float = false;
  std::string_view name;
  // The path of the module that it is from, if the source says.
  std::string_view module;
  std::span<const TensorType> results;
  std::string_view data;  // Of a constant or a state.
  std::string_view op;    // Of a call.
  std::span<const Argument> arguments;

  // One operator of the source can become several nodes. They share its name and `source_op`, and
  // the last that computes is their leader, which stands for all of them in a report.
  std::string_view source_op;
  NodeId leader = kNoNode;
  // The source is one of LiteRT's 8-bit kernels, so no other may round differently in its place.
  bool is_verbatim = false;
  // A leader whose operator no longer reads or writes the source's tensors, so it cannot be
  // carried.
  bool is_edited = false;

  // Of a call whose operator has a definition, which does not cover these arguments.
  std::string_view why_not_spelled;

  std::string_view shown_op() const { return source_op.empty() ? op : source_op; }
  const TensorType& type() const { return results.front(); }
  // Its value comes from outside this run.
  bool is_given() const { return kind == kInput || kind == kState; }
};

struct StateUpdate {
  NodeId state = kNoNode;
  NodeId value = kNoNode;
};

// The whole model, in PyTorch's operators. Names and weights point into the message that it was
// imported from, which must outlive it.
struct Graph {
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  int size() const { return static_cast<int>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId LeaderOf(NodeId id) const { return nodes[id].leader == kNoNode ? id : nodes[id].leader; }

  std::vector<Node> nodes;
  std::vector<NodeId> outputs;
  // What the model calls them. Empty, or one for each.
  std::vector<std::string_view> output_labels;
  // neutron_forge quantized it.
  bool own_quantizer = false;
  std::vector<StateUpdate> state_updates;
  // Also true of a state's new value.
  std::vector<bool> is_output;
  // Both have a node once for each use.
  Adjacency operands;
  Adjacency users;

  // What the nodes' spans point into.
  std::vector<TensorType> type_storage;
  SpanPool<Argument> argument_storage;
  SpanPool<Value> item_storage;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_GRAPH_H_
