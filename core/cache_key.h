#ifndef NFORGE_CORE_CACHE_KEY_H_
#define NFORGE_CORE_CACHE_KEY_H_

#include <string>

#include "absl/status/statusor.h"
#include "neutron/v1/graph.pb.h"
#include "neutron/v1/options.pb.h"

namespace nforge {

// SHA-256, in hexadecimal, of all that a result depends on: the graph's content, a digest of each
// constant, the normalized options and the compiler's build. It does not depend on how the graph
// was encoded, on its name, or on its origins.
absl::StatusOr<std::string> ComputeCacheKey(const neutron::v1::Graph& graph,
                                            const neutron::v1::CompileOptions& options);

}  // namespace nforge

#endif  // NFORGE_CORE_CACHE_KEY_H_
