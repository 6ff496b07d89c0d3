#ifndef NFORGE_CORE_FRONTEND_TRANSLATION_GRAPH_WRITER_H_
#define NFORGE_CORE_FRONTEND_TRANSLATION_GRAPH_WRITER_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/base/refusal.h"
#include "core/frontend/translation/translation.h"
#include "core/ir/constant.h"

namespace nforge::core {

// A node that a GraphWriter has added.
struct Ref {
  NodeId id = kNoNode;

  explicit operator bool() const { return id != kNoNode; }
};

// One scale and zero point for an integer tensor.
struct Affine {
  DataType type = DataType::kInt8;
  float scale = 1;
  int32_t zero_point = 0;

  friend bool operator==(const Affine&, const Affine&) = default;
};

// Builds a Translation node by node. It throws Refusal for what no graph can hold. Nodes that no
// output needs are dropped in the end, so an operator that is refused halfway leaves nothing.
class GraphWriter {
 public:
  struct Argument {
    std::string_view name;
    // An absent Ref is None.
    std::variant<Ref, int64_t, double, bool, std::string_view, DataType, Dims, std::vector<Ref>>
        value;
  };
  using Arguments = std::initializer_list<Argument>;

  // With kInBlobs, large constants are not copied, so what they borrow must outlive the result.
  enum Data : uint8_t { kInGraph, kInBlobs };
  explicit GraphWriter(Data data = kInGraph) : data_(data) {}

  // The next nodes are for this operator of the source.
  void Begin(std::string_view name, std::string_view op, int position, bool is_verbatim = false);
  // The tensor's name, if the node only holds or converts it.
  Ref Name(Ref x, std::string_view name);
  void Warn(std::string_view code, std::string message);

  // Whether the next calls are to stay in float.
  void set_keep_float(bool keeps) { keeps_float_ = keeps; }

  Ref Input(DataType type, const Shape& shape, const Permutation& dim_order = {});
  // With a dequantize, if it is quantized.
  Ref Constant(const ir::Constant& constant);
  Ref Scalar(double value) { return Constant(ir::Constant::Scalar(value).Reshaped({})); }
  // Its stored values. It must get one update.
  Ref State(const ir::Constant& first_value);
  void UpdateState(Ref state, Ref value);

  Ref Call(std::string_view op, Arguments arguments, DataType type, const Shape& shape);
  // A call whose result has only values of `x`.
  Ref Move(std::string_view op, Ref x, Arguments arguments, const Shape& shape);
  // Each result of a call that returns a tuple.
  std::vector<Ref> Tuple(std::string_view op, Arguments arguments,
                         std::span<const TensorType> results);
  // Another graph's call, with other operands, which `operand_of` must not add. It returns each
  // result.
  std::vector<Ref> Copy(const Node& call, absl::FunctionRef<Ref(NodeId)> operand_of,
                        std::span<const TensorType> results);

  Ref Quantize(Ref x, const Affine& parameters);
  Ref Dequantize(Ref x, const Affine& parameters);

  // A copy, since adding nodes moves them.
  Shape shape(Ref x) const { return facts_[x.id].type.shape; }
  int rank(Ref x) const { return Rank(facts_[x.id].type.shape); }
  DataType type(Ref x) const { return facts_[x.id].type.type; }
  // Set if all values of a float tensor are exact in these parameters.
  std::optional<Affine> grid(Ref x) const { return facts_[x.id].grid; }
  void set_grid(Ref x, std::optional<Affine> grid) { facts_[x.id].grid = grid; }
  // Set for an activation function's result if its input has a grid, and for what only moves that.
  std::optional<ir::Interval> range(Ref x) const { return facts_[x.id].range; }
  void set_range(Ref x, ir::Interval range) { facts_[x.id].range = range; }
  // It has other values than its operand after all.
  void Forget(Ref x) {
    facts_[x.id].grid.reset();
    facts_[x.id].range.reset();
  }
  bool IsStatic(Ref x) const { return facts_[x.id].is_static; }
  bool IsDequantize(Ref x) const { return facts_[x.id].is_dequantize; }

  // `kept` stay although no output needs them. Each of `ids` is changed to what its node has in the
  // graph, or to none.
  Translation Finish(std::span<const Ref> outputs, std::span<const Ref> kept = {},
                     std::span<Ref> ids = {}) &&;

 private:
  struct Facts {
    TensorType type;
    std::optional<Affine> grid;
    std::optional<ir::Interval> range;
    bool is_static = true;
    bool computes = false;
    bool is_dequantize = false;
    absl::InlinedVector<NodeId, 3> operands;
  };

  neutron::v1::Node& AddNode(std::span<const TensorType> results);
  Ref AddCall(std::string_view op, Arguments arguments, std::span<const TensorType> results);
  void AddOperand(Ref x, neutron::v1::Value& value);
  void CopyValue(const Value& given, absl::FunctionRef<Ref(NodeId)> operand_of,
                 neutron::v1::Value& value);
  std::vector<Ref> PickAll(Ref tuple, std::span<const TensorType> results);
  Ref AddData(DataType type, const Shape& shape, std::string_view bytes);
  Ref AddStored(const ir::Constant& constant);
  Ref Convert(std::string_view op, Ref x, const Affine& parameters, DataType result);
  Ref Last() const { return {static_cast<NodeId>(facts_.size()) - 1}; }
  std::vector<bool> FindNeeded(std::span<const Ref> outputs, std::span<const Ref> kept) const;

  Data data_;
  Translation result_;
  Translation::Source source_;
  bool keeps_float_ = false;
  std::vector<Facts> facts_;
  std::vector<Ref> state_;
  absl::flat_hash_map<decltype(std::declval<ir::Constant>().ViewKey()),
                      std::pair<ir::Constant, Ref>>
      constants_;
  absl::flat_hash_map<std::tuple<NodeId, float, int32_t>, Ref> dequantized_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_TRANSLATION_GRAPH_WRITER_H_
