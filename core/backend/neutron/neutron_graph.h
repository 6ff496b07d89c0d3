#ifndef NFORGE_CORE_BACKEND_NEUTRON_NEUTRON_GRAPH_H_
#define NFORGE_CORE_BACKEND_NEUTRON_NEUTRON_GRAPH_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/litert/read_model.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// What NXP's converter leaves in a model. Of the microcode, only the header words that ExecuTorch's
// runtime reads are looked at.

inline constexpr std::string_view kNeutronGraph = "NeutronGraph";

struct MicrocodeHeader {
  uint32_t inputs = 0;
  uint32_t outputs = 0;
  // Without the kernels' size, which the runtime does not read.
  neutron::v1::Microcode figures;
};

absl::StatusOr<MicrocodeHeader> ReadMicrocodeHeader(std::string_view microcode,
                                                    int payload_version);

struct NeutronGraph {
  // The data tensors, in the microcode's order.
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::string_view microcode;
  std::string_view weights;
  std::string_view kernels;
  neutron::v1::Microcode figures;
  // If false, the figures are the sizes of the operator's tensors, and the rest may be empty.
  bool is_understood = true;
};

// All of a model's, each checked against its microcode's header. With `any_header`, one that does
// not pass is no error.
absl::StatusOr<std::vector<NeutronGraph>> ReadNeutronGraphs(const litert::ModelView& model,
                                                            bool any_header = false);

// The first version in a text: "3.2.0+0X1a2b3c4d" or "3.2.0". Empty if there is none.
std::string FindVersion(std::string_view text);

// What the converter appends to a model's description. Either may be empty.
struct ConverterStamp {
  std::string version;
  // In its own words: "NXP i.MX RT700 MCU".
  std::string target;
};

ConverterStamp ReadStamp(const litert::ModelView& model);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_NEUTRON_GRAPH_H_
