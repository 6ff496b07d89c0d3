#ifndef NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
#define NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_

#include <string_view>

#include "absl/status/status.h"
#include "core/graph/blobs.h"
#include "core/graph/read_cost.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core {

// Whether a graph file is in text or JSON form, and not binary.
bool IsTextForm(std::string_view bytes);

// Each blob is a file on a server, so smaller constants stay in the graph.
inline constexpr size_t kLeastBlobBytes = size_t{16} << 10;

// Gives the constant these bytes. With `blobs`, large ones go there, and are not copied.
void SetData(const SharedBytes& data, neutron::v1::Constant& constant, Blobs* blobs);

// A neutron.v1.Graph in any of the three forms. `blobs` may be null, and borrows from `bytes`.
absl::Status ReadGraphMessage(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph,
                              Blobs* blobs);
absl::Status ReadBinaryGraph(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph,
                             Blobs* blobs);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_PROTO_GRAPH_FILE_H_
