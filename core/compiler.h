#ifndef NFORGE_CORE_COMPILER_H_
#define NFORGE_CORE_COMPILER_H_

#include "absl/status/statusor.h"
#include "core/result.h"
#include "neutron/v1/graph.pb.h"
#include "neutron/v1/options.pb.h"

namespace nforge {

// The whole compiler. The result depends on nothing but what ComputeCacheKey covers, so its report
// has no origins; AttachOrigins adds them.
//
// INVALID_ARGUMENT is a bad graph or option, FAILED_PRECONDITION a missed budget or a program that
// cannot be written, and INTERNAL a bug that a verifier caught.
absl::StatusOr<CompileResult> Compile(const neutron::v1::Graph& graph,
                                      const neutron::v1::CompileOptions& options);

}  // namespace nforge

#endif  // NFORGE_CORE_COMPILER_H_
