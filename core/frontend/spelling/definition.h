#ifndef NFORGE_CORE_FRONTEND_SPELLING_DEFINITION_H_
#define NFORGE_CORE_FRONTEND_SPELLING_DEFINITION_H_

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/builtins/folded_constants.h"
#include "core/frontend/spelling/indexing.h"
#include "core/frontend/spelling/term.h"

namespace nforge::core::spelling {

// A call of PyTorch's that is being spelled with others. Nothing has checked its arguments, and
// those with a default may be missing.
class SpelledCall {
 public:
  SpelledCall(const Graph& graph, NodeId id, const FoldedConstants& constants, GraphWriter& writer)
      : graph_(graph), node_(graph[id]), constants_(constants), writer_(writer) {}

  // Without its overload, and without the "_" of an in-place form.
  bool Is(std::string_view name) const;
  // The declared type of the first result.
  const TensorType& out() const { return node_.type(); }
  std::span<const TensorType> results() const { return node_.results; }

  // The first argument owns its memory, and that is in the order of its axes.
  bool IsInOrder() const;

  const Value& Get(std::string_view name) const;
  bool IsConstant(std::string_view name) const {
    return Get(name).kind == Value::kNode && graph_[Get(name).node()].is_static;
  }
  bool Has(std::string_view name) const { return Get(name).kind != Value::kNone; }
  int64_t Int(std::string_view name, int64_t if_absent = 0) const;
  double Real(std::string_view name, double if_absent = 0) const {
    return Has(name) ? Get(name).real : if_absent;
  }
  Dims Ints(std::string_view name) const;
  // One for each of `count` axes, where a single one stands for all.
  Dims Ints(std::string_view name, int count, int64_t if_absent) const;
  // All axes of x if the argument is missing or empty.
  Dims Axes(const Term& x, std::string_view name = "dim") const;

  // A number becomes a tensor, and None an absent one.
  Term In(const Value& value);
  Term In(std::string_view name);
  // The first argument.
  Term In();
  Term Optional(std::string_view name) { return In(Get(name)); }
  std::vector<Term> List(std::string_view name);
  Indices IndicesIn(const Value& value);
  // Absent if it is all zeros.
  Term Nonzero(const Value& value);
  // For making constants, where the call reads no tensor.
  Term Anchor() const { return {writer_, {}}; }

  // The operands that have been used, in the order of the writer's inputs.
  const std::vector<NodeId>& operands() const { return operands_; }

 private:
  const Graph& graph_;
  const Node& node_;
  const FoldedConstants& constants_;
  GraphWriter& writer_;
  std::vector<NodeId> operands_;
  absl::flat_hash_map<NodeId, Ref> inputs_;
};

// A definition's results. Each is then given its declared type and shape.
struct Results : std::vector<Term> {
  // NOLINTBEGIN(google-explicit-constructor): most return one.
  Results(const Term& one) : vector{one} {}
  Results(std::vector<Term> all) : vector(std::move(all)) {}
  // NOLINTEND(google-explicit-constructor)
};

// An operator in terms of others. It then needs no lowering and no kernels: the NPU, the quantizer,
// the evaluator, the .pte and the .tflite all see those others.
struct Definition {
  // With spaces between them, and without "aten.". In-place forms need no entry.
  std::string_view names;
  Results (*spell)(SpelledCall&);
};

// Each is in the file of its name.
std::span<const Definition> ArithmeticDefinitions();
std::span<const Definition> IndexingDefinitions();
std::span<const Definition> LayerDefinitions();
std::span<const Definition> MovingDefinitions();

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_DEFINITION_H_
