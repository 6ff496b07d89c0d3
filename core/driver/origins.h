#ifndef NFORGE_CORE_DRIVER_ORIGINS_H_
#define NFORGE_CORE_DRIVER_ORIGINS_H_

#include "neutron/v1/graph.pb.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// Gives a report what the cache key leaves out: the graph's name and the origins of its nodes.
void AttachOrigins(const neutron::v1::Graph& graph, neutron::v1::Report& report);

// Whether that takes more of the graph than its name.
bool NeedsOrigins(const neutron::v1::Report& report);

// As little of the graph as gives that report the same origins.
neutron::v1::Graph OriginsFor(const neutron::v1::Graph& graph, neutron::v1::Report& report);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_ORIGINS_H_
