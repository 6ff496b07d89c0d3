#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_STATE_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_STATE_H_

#include <vector>

#include "core/backend/whole_model/held_values.h"

namespace nforge::core::whole {

// The buffers that a graph updates become LiteRT's state variables.
class State {
 public:
  State(const Graph& graph, SubgraphBuilder& builder, HeldValues& values)
      : graph_(graph), b_(builder), values_(values) {}

  // Before all else. It also adds the subgraph that gives the variables their first values.
  void Read(Document& document);
  // After all else.
  void Write();

 private:
  const Graph& graph_;
  SubgraphBuilder& b_;
  HeldValues& values_;
  std::vector<int> handles_;
};

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_STATE_H_
