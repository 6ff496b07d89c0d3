#include "server/session/reply.h"

#include <utility>

#include "host/documents/manifest.h"
#include "host/documents/summary.h"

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

CompileResult Reply::Parsed() const {
  CompileResult result = {.artifacts = artifacts, .cache_hit = cache_hit};
  if (!result.report.ParseFromString(report.view())) result.report.Clear();
  return result;
}

void Reply::AddDocuments(std::string_view name) {
  const CompileResult result = Parsed();
  artifacts.push_back({std::string(kManifestName), SharedBytes(ToJson(result.report))});
  artifacts.push_back({"summary.txt", SharedBytes(Summarize(
                                          result, name.empty() ? "The model" : name, "", false))});
}

}  // namespace nforge::server
