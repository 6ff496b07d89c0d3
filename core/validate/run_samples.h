#ifndef NFORGE_CORE_VALIDATE_RUN_SAMPLES_H_
#define NFORGE_CORE_VALIDATE_RUN_SAMPLES_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/evaluate/crew.h"
#include "core/samples/samples.h"
#include "core/validate/runnable.h"

namespace nforge::core {

// Each output for all samples, as an .npy file under its name. Quantized outputs become real
// values, unless the samples are stored integers too.
absl::StatusOr<std::vector<std::pair<std::string, SharedBytes>>> RunSamples(
    const Runnable& model, const Samples& samples, const evaluate::Crew& crew);

}  // namespace nforge::core

#endif  // NFORGE_CORE_VALIDATE_RUN_SAMPLES_H_
