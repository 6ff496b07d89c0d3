#include "server/session/reply.h"

#include <utility>

namespace nforge::server {

Reply Reply::Of(CompileResult result) {
  const neutron::v1::Report& report = result.report;
  return {.report = SharedBytes(report.SerializeAsString()),
          .artifacts = std::move(result.artifacts),
          .cache_hit = result.cache_hit,
          .key = report.cache_key().digest(),
          .graph_name = report.graph_name(),
          .converter_version = report.converter_version(),
          .partitions = report.partitions_size(),
          .fallbacks = report.fallbacks_size()};
}

}  // namespace nforge::server
