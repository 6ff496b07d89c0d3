#ifndef NFORGE_CORE_OPS_LOWERING_H_
#define NFORGE_CORE_OPS_LOWERING_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/ops/call.h"

namespace nforge::core {

// Float weights that have been rounded, by their view and their output axis, so that the steps of
// an unrolled loop share one rounding. The first of each pair keeps the key's bytes alive.
using RoundedWeights =
    absl::flat_hash_map<std::pair<decltype(std::declval<ir::Constant>().ViewKey()), int>,
                        std::pair<ir::Constant, std::shared_ptr<const ir::Constant>>>;

// What an operator's `lower` function works with. It checks every rule first, so that the user
// learns all reasons at once, and builds nothing if one failed.
class Lowering : public Call {
 public:
  struct Context {
    const Target& target;
    RewriteLevel level;
    ir::Builder& builder;
    std::vector<Violation>& violations;
    // The tensor that holds an operand's value.
    absl::FunctionRef<ir::TensorId(NodeId)> tensor_of;
    // NXP's backend would hold the node's tensors channels-last.
    bool among_images = false;
    // Null to remember none.
    RoundedWeights* rounded_weights = nullptr;
    // The sketch is to run in float, so weights stay as they are.
    bool in_float = false;
  };

  Lowering(const Call& call, const Context& context) : Call(call), context_(context) {}

  const Target& target() const { return context_.target; }
  ir::Builder& builder() const { return context_.builder; }
  bool among_images() const { return context_.among_images; }
  RoundedWeights* rounded_weights() const { return context_.rounded_weights; }
  bool in_float() const { return context_.in_float; }
  bool may_rewrite() const { return context_.level > RewriteLevel::kNone; }

  // An operand; a scalar becomes a constant. Rank 0 becomes [1].
  ir::TensorId In(const Value& value) const;
  ir::TensorId In(std::string_view name) const { return In(Get(name)); }
  ir::TensorId In() const { return In(first()); }
  // Null if the operand is absent or not known at compile time.
  const ir::Constant* ConstantOf(std::string_view name) const;

  // Adds the next result, reshaped to what the graph says.
  void Result(ir::TensorId tensor);
  // For a result that the NPU does not compute, and that nothing reads.
  void SkipResult() { results_.push_back(-1); }

  // `actual` says what the node has instead of what the rule asks for.
  template <typename... Parts>
  bool Require(bool holds, const Rule& rule, const Parts&... actual) {
    if (!holds) Violate(rule, absl::StrCat(actual...));
    return holds;
  }
  // For a rule with a rewrite: breaking it counts only where the options forbid that rewrite.
  template <typename... Parts>
  void RequireOrRewrite(bool holds, const Rule& rule, const Parts&... actual) {
    rewritten_ |= !holds;
    Require(holds || context_.level >= rule.level, rule, actual...);
  }

  bool failed() const { return failed_; }
  bool rewritten() const { return rewritten_; }
  const absl::InlinedVector<ir::TensorId, 2>& results() const { return results_; }

 private:
  void Violate(const Rule& rule, std::string actual);

  const Context& context_;
  bool failed_ = false;
  bool rewritten_ = false;
  absl::InlinedVector<ir::TensorId, 2> results_;
};

// The result has the first operand's elements, in the same order.
void LowerAsView(Lowering& call);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_LOWERING_H_
