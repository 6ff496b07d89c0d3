#ifndef NFORGE_CORE_VALIDATE_COMPARE_H_
#define NFORGE_CORE_VALIDATE_COMPARE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/evaluate/crew.h"
#include "core/samples/samples.h"
#include "core/validate/runnable.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

absl::StatusOr<Samples> ReadSamplesFor(const Runnable& model, const SharedBytes& file,
                                       std::string_view name);

// The real values of each output on all samples, in the source's layout.
struct OutputValues {
  std::vector<std::vector<float>> source, deployed;
};

// Runs both models on all samples, and compares their outputs. `values` may be null.
absl::StatusOr<neutron::v1::Accuracy> CompareOutputs(const Runnable& source,
                                                     const Runnable& deployed,
                                                     const Samples& samples,
                                                     const evaluate::Crew& crew,
                                                     OutputValues* values = nullptr);

// Compares the layers that both models have, on a few samples, and adds the worst to `accuracy`.
// Of layers that have twins, it adds all.
absl::Status CompareLayers(const Runnable& source, const Runnable& deployed, const Samples& samples,
                           const evaluate::Crew& crew, neutron::v1::Accuracy& accuracy);

}  // namespace nforge::core

#endif  // NFORGE_CORE_VALIDATE_COMPARE_H_
