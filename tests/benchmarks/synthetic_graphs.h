#ifndef NFORGE_TESTS_BENCHMARKS_SYNTHETIC_GRAPHS_H_
#define NFORGE_TESTS_BENCHMARKS_SYNTHETIC_GRAPHS_H_

#include <string>
#include <string_view>

namespace nforge {

// Graphs that stress how compile time grows.
enum class Topology : unsigned char {
  kChain,        // Residual blocks in one partition.
  kWide,         // Branches from one tensor into one concatenation.
  kInterleaved,  // Crossing chains with CPU operators, which give thousands of partitions.
  kStretch,      // One cluster: nothing is quantized between the operators.
  kNoOps,        // Views between CPU operators, all of whose partitions are dropped.
};

// A serialized graph of about that many nodes.
std::string SyntheticGraph(Topology topology, int nodes);

}  // namespace nforge

#endif  // NFORGE_TESTS_BENCHMARKS_SYNTHETIC_GRAPHS_H_
