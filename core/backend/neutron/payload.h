#ifndef NFORGE_CORE_BACKEND_NEUTRON_PAYLOAD_H_
#define NFORGE_CORE_BACKEND_NEUTRON_PAYLOAD_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend/neutron/neutron_graph.h"

namespace nforge::core {

// The ids of a .pte's delegates. No runtime registers the second, so a board refuses such a program
// instead of running a LiteRT model as microcode.
inline constexpr std::string_view kNeutronBackend = "NeutronBackend";
inline constexpr std::string_view kPreviewBackend = "NeutronLiteRtPreview";

// How the microcode's ports get a delegate call's arguments: first the partition's inputs, then its
// outputs.
struct PortMap {
  struct Port {
    // Among the inputs, or among the outputs.
    int position = 0;
    bool channels_last = false;
  };

  int input_arguments = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

// Matches the converted graph's ports to the original model's by name, and checks that each still
// means the same. It leaves `channels_last` to the caller.
absl::StatusOr<PortMap> MatchPorts(const litert::ModelView& original,
                                   const litert::ModelView& converted, const NeutronGraph& graph);

// What ExecuTorch's NeutronBackend loads: a header of single bytes, the microcode, the weights and
// the kernels, each padded to 16 bytes.
std::string WritePayload(const PortMap& ports, const NeutronGraph& graph);

struct PayloadView {
  PortMap ports;
  // The kernels' size includes their padding.
  neutron::v1::Microcode figures;
};

// Checks also what the runtime takes on trust: the length and the maps.
absl::StatusOr<PayloadView> ReadPayload(std::string_view payload);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_PAYLOAD_H_
