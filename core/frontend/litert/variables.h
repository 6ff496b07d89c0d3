#ifndef NFORGE_CORE_FRONTEND_LITERT_VARIABLES_H_
#define NFORGE_CORE_FRONTEND_LITERT_VARIABLES_H_

#include <map>
#include <string>
#include <vector>

#include "core/frontend/translation/graph_writer.h"
#include "core/litert/document.h"

namespace nforge::core::litert {

// The state variables of a model's first subgraph.
class Variables {
 public:
  explicit Variables(const Document& document) : document_(document) {}

  // For operators with effects that are carried: the earlier ones that `op` must follow. Those on
  // different variables are free to move, or each variable would cut a partition.
  std::vector<Ref> Predecessors(const Document::Operator& op);
  void Note(const Document::Operator& op, Ref node);

  // For a .pte, variables become the graph's state instead. False for any other operator.
  bool Translate(GraphWriter& g, const Document::Operator& op, std::vector<Ref>& values);
  void AddUpdates(GraphWriter& g) const;

 private:
  struct Variable {
    Ref last_access;
    Ref state;
    Ref value;
  };

  // Null unless the operator reads or assigns one whose handle is known.
  Variable* VariableOf(const Document::Operator& op);
  void ReadFirstValues(GraphWriter& g, int subgraph);

  const Document& document_;
  std::map<std::string, Variable> variables_;
  absl::flat_hash_map<int, Variable*> handles_;
  Ref barrier_;
  std::vector<Ref> since_barrier_;
};

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_FRONTEND_LITERT_VARIABLES_H_
