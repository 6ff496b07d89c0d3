#ifndef NFORGE_CLIENT_CLI_MANIFEST_FILE_H_
#define NFORGE_CLIENT_CLI_MANIFEST_FILE_H_

#include <optional>
#include <string>

#include "client/cli/console.h"
#include "core/frontend/model.h"
#include "neutron/v1/report.pb.h"

namespace nforge {

// One side of a comparison.
struct ManifestOrModel {
  std::optional<neutron::v1::Report> manifest;
  core::Model model;
};

// `path` is an output folder, its manifest, what --json printed, or a model.
Failure ReadManifestOrModel(std::string path, ManifestOrModel& side);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_MANIFEST_FILE_H_
