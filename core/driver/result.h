#ifndef NFORGE_CORE_DRIVER_RESULT_H_
#define NFORGE_CORE_DRIVER_RESULT_H_

#include <string>
#include <vector>

#include "core/base/shared_bytes.h"
#include "neutron/v1/report.pb.h"

namespace nforge {

struct Artifact {
  // A plain file name.
  std::string name;
  SharedBytes data;
};

struct CompileResult {
  neutron::v1::Report report;
  std::vector<Artifact> artifacts;

  bool cache_hit = false;
  // False if it was shaped by a failure of the converter, which may not happen again.
  bool repeatable = true;
};

}  // namespace nforge

#endif  // NFORGE_CORE_DRIVER_RESULT_H_
