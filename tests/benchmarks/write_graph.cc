// write_graph TOPOLOGY NODES: writes a synthetic graph to standard output.

#include <iostream>
#include <map>

#include "absl/strings/numbers.h"
#include "tests/benchmarks/synthetic_graphs.h"

int main(int argc, char** argv) {
  using nforge::Topology;
  const std::map<std::string_view, Topology> topologies = {{"chain", Topology::kChain},
                                                           {"wide", Topology::kWide},
                                                           {"interleaved", Topology::kInterleaved},
                                                           {"stretch", Topology::kStretch},
                                                           {"no_ops", Topology::kNoOps}};
  int nodes = 0;
  if (argc != 3 || !topologies.contains(argv[1]) || !absl::SimpleAtoi(argv[2], &nodes)) return 2;
  std::cout << nforge::SyntheticGraph(topologies.find(argv[1])->second, nodes);
}
