#ifndef NFORGE_CORE_FRONTEND_SPELLING_SPLICE_H_
#define NFORGE_CORE_FRONTEND_SPELLING_SPLICE_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core::spelling {

using NewNames = absl::flat_hash_map<std::string, std::string>;

// Changes the names of the nodes that a call reads, as far as `names` has them.
void RenameOperands(neutron::v1::Node& node, const NewNames& names);

// Appends the nodes of a small graph, under names that start with `stem`. Its inputs stand for the
// nodes `operands`. Returns the names of its outputs.
std::vector<std::string> Splice(neutron::v1::Graph part, std::span<const std::string> operands,
                                std::string_view stem, neutron::v1::Graph& into);

void MakeAlias(neutron::v1::Node& node, const std::string& of);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_SPLICE_H_
