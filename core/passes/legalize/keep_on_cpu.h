#ifndef NFORGE_CORE_PASSES_LEGALIZE_KEEP_ON_CPU_H_
#define NFORGE_CORE_PASSES_LEGALIZE_KEEP_ON_CPU_H_

#include <string>
#include <vector>

#include "core/ops/verified_graph.h"
#include "core/target/rule.h"

namespace nforge::core {

// The user's patterns, as neutron.v1.CompileOptions describes them.
struct KeepOnCpu {
  std::vector<std::string> name_parts;
  std::vector<std::string> operators;
};

struct KeptNodes {
  std::vector<Violation> violations;
  // Most likely misspelt.
  std::vector<std::string> unmatched_patterns;
};

KeptNodes FindKeptNodes(const VerifiedGraph& graph, const KeepOnCpu& patterns);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_LEGALIZE_KEEP_ON_CPU_H_
