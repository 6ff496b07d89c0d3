#ifndef NFORGE_CORE_BUILTINS_FOLDED_CONSTANTS_H_
#define NFORGE_CORE_BUILTINS_FOLDED_CONSTANTS_H_

#include <memory>
#include <vector>

#include "core/ir/constant.h"
#include "core/ops/verified_graph.h"
#include "core/target/target.h"

namespace nforge::core {

// The values of a graph's constants, and of the calls on constants that the compiler can evaluate.
class FoldedConstants {
 public:
  FoldedConstants(const VerifiedGraph& graph, const Target& target);

  bool Has(NodeId id) const { return first_result_[id] >= 0; }
  const std::shared_ptr<const ir::Constant>& Get(NodeId id) const {
    return values_[first_result_[id]];
  }

 private:
  void Fold(const VerifiedGraph& graph, const Target& target, NodeId id);
  void Evaluate(const VerifiedGraph& graph, NodeId id);

  std::vector<int> first_result_;
  std::vector<std::shared_ptr<const ir::Constant>> values_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_BUILTINS_FOLDED_CONSTANTS_H_
