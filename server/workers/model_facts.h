#ifndef SERVER_WORKERS_MODEL_FACTS_H_
#define SERVER_WORKERS_MODEL_FACTS_H_

#include <string>
#include <vector>

#include "core/base/shared_bytes.h"
#include "neutron/v1/report.pb.h"

namespace nforge::server {

// All that the daemon needs to know of a model, which it does not parse itself.
struct ModelFacts {
  // Of the graph and the weights.
  neutron::v1::CacheKey digests;
  std::string name;
  // The blobs that the graph's constants name, each once.
  std::vector<neutron::v1::Blob> blobs;
  // A serialized Graph of the nodes' names and origins.
  SharedBytes origins;

  bool is_graph() const { return !digests.weights().empty(); }
  // As much of that as the report needs. Most need only the name.
  neutron::v1::Graph OriginsFor(const neutron::v1::Report& report) const;
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_MODEL_FACTS_H_
