#ifndef NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
#define NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core {

// Reads a neutron.v1.Graph in binary, text or JSON form, which it tells apart by content.
absl::Status ReadGraphMessage(std::string_view bytes, neutron::v1::Graph& graph);

uint64_t ParseCostOfGraphMessage(std::string_view bytes);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
