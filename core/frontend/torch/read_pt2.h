#ifndef NFORGE_CORE_FRONTEND_TORCH_READ_PT2_H_
#define NFORGE_CORE_FRONTEND_TORCH_READ_PT2_H_

#include <string_view>

#include "absl/status/status.h"
#include "core/graph/blobs.h"
#include "core/graph/read_cost.h"
#include "neutron/v1/graph.pb.h"

namespace nforge::core::pt2 {

inline constexpr std::string_view kExportAdvice =
    "Load the model in Python, and save it with "
    "torch.export.save(torch.export.export(model.eval(), (one_input,)), 'model.pt2')";

inline bool IsZip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

// Reads an archive of torch.export.save into an ATen graph. Weights that the graph does not use are
// not touched, and neither are the pickled sample inputs. `blobs` is as for SetData.
absl::Status ReadPt2(std::string_view bytes, ReadCost& cost, neutron::v1::Graph& graph,
                     Blobs* blobs);

}  // namespace nforge::core::pt2

#endif  // NFORGE_CORE_FRONTEND_TORCH_READ_PT2_H_
