#ifndef NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
#define NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_

#include <string_view>

#include "absl/status/status.h"
#include "core/graph/read_cost.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core {

// Whether a graph file is in text or JSON form, and not binary.
bool IsTextForm(std::string_view bytes);

// A neutron.v1.Graph in any of the three forms.
absl::Status ReadGraphMessage(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph);
absl::Status ReadBinaryGraph(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
