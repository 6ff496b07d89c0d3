#ifndef NFORGE_HOST_ENGINE_JOB_STAGE_H_
#define NFORGE_HOST_ENGINE_JOB_STAGE_H_

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::host {

// "queued", "compiling", ...
inline std::string Name(neutron::v1::JobStage stage) {
  return absl::AsciiStrToLower(absl::StripPrefix(neutron::v1::JobStage_Name(stage), "JOB_STAGE_"));
}

}  // namespace nforge::host

#endif  // NFORGE_HOST_ENGINE_JOB_STAGE_H_
