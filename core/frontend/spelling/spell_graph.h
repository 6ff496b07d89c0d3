#ifndef NFORGE_CORE_FRONTEND_SPELLING_SPELL_GRAPH_H_
#define NFORGE_CORE_FRONTEND_SPELLING_SPELL_GRAPH_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/graph/blobs.h"
#include "core/ops/verified_graph.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core::spelling {

// The names of the operators that have a definition, in order.
std::vector<std::string> DefinedOperators();

// Whether SpellGraph might change the graph.
bool HasDefinedCalls(const Graph& graph);

// A graph whose calls have been replaced by their definitions.
struct SpelledGraph {
  // Gives the nodes of one call its name and their leader, once `graph` has been imported.
  void Label(Graph& imported) const;

  neutron::v1::Graph graph;
  // Its constants' data, which stays where it was.
  Blobs blobs;

  struct Call {
    std::string name, op, module;
    // Its nodes.
    NodeId first = 0, end = 0;
  };
  std::vector<Call> calls;
  // By the node's position: why a call that has a definition stayed as it was.
  absl::flat_hash_map<NodeId, std::string> refusals;
};

// `graph` was imported from `message`. With `keeps_tuples`, calls with several results stay, since
// the NPU might get some and not all of those.
SpelledGraph SpellGraph(const neutron::v1::Graph& message, const VerifiedGraph& graph,
                        bool keeps_tuples);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_SPELL_GRAPH_H_
