#ifndef NFORGE_CORE_FRONTEND_PROTO_IMPORT_GRAPH_H_
#define NFORGE_CORE_FRONTEND_PROTO_IMPORT_GRAPH_H_

#include "absl/status/statusor.h"
#include "core/graph/blobs.h"
#include "core/graph/graph.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core {

// The limits that can be checked before a graph's blobs are fetched. Returns the constants' bytes.
absl::StatusOr<uint64_t> CheckGraphSize(const neutron::v1::Graph& graph);

// Resolves names to ids, and checks all that can be checked without knowing the operators. The
// result points into `message`.
absl::StatusOr<Graph> ImportGraph(const neutron::v1::Graph& message, const Blobs& blobs);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_PROTO_IMPORT_GRAPH_H_
