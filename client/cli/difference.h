#ifndef NFORGE_CLIENT_CLI_DIFFERENCE_H_
#define NFORGE_CLIENT_CLI_DIFFERENCE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "neutron/v1/cli.pb.h"

namespace nforge {

// What a change did. It points into the two reports.
struct Difference {
  using Field = neutron::v1::DiffOutput::Figure* (neutron::v1::DiffOutput::Figures::*)();
  struct Figure {
    // Its place in the JSON, and the words for people.
    Field field;
    std::string_view label;
    bool in_bytes = false;
    uint64_t before = 0;
    uint64_t after = 0;
  };
  // Null on the side that lacks it.
  struct PartitionPair {
    const neutron::v1::Partition* before = nullptr;
    const neutron::v1::Partition* after = nullptr;
  };
  // Over the layers that were made for one node.
  struct Costs {
    uint64_t macs = 0;
    uint64_t weight_bytes = 0;
    uint64_t scratch_bytes = 0;

    bool operator==(const Costs&) const = default;
  };
  struct NodeCosts {
    std::string_view node;
    Costs before;
    Costs after;
  };

  // Those that both sides have, changed or not.
  std::vector<Figure> figures;
  std::vector<PartitionPair> partitions;
  std::vector<const neutron::v1::Fallback*> onto_cpu;
  std::vector<const neutron::v1::Fallback*> off_cpu;
  // The largest change in bytes first.
  std::vector<NodeCosts> nodes;

  bool empty() const;
};

Difference Compare(const neutron::v1::Report& before, const neutron::v1::Report& after);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_DIFFERENCE_H_
