#ifndef NFORGE_CORE_FRONTEND_SPELLING_EDIT_GRAPH_H_
#define NFORGE_CORE_FRONTEND_SPELLING_EDIT_GRAPH_H_

#include "core/graph/graph.h"
#include "neutron/v1/graph.pb.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::spelling {

inline bool ChangesEdges(const neutron::v1::CompileOptions& options) {
  return options.start_at_size() + options.stop_at_size() + options.ports_size() > 0;
}

// Cuts a graph, and changes its ports. `graph` was imported from `message`, and has no writes that
// others can see. It throws Refusal.
neutron::v1::Graph WithOtherEdges(const neutron::v1::Graph& message, const Graph& graph,
                                  const neutron::v1::CompileOptions& options);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_EDIT_GRAPH_H_
