#include "server/workers/model_facts.h"

#include "core/driver/origins.h"

namespace nforge::server {

neutron::v1::Graph ModelFacts::OriginsFor(const neutron::v1::Report& report) const {
  neutron::v1::Graph graph;
  if (core::NeedsOrigins(report) && !graph.ParseFromString(origins.view())) graph.Clear();
  graph.set_name(name);
  return graph;
}

}  // namespace nforge::server
