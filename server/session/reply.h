#ifndef NFORGE_SERVER_SESSION_REPLY_H_
#define NFORGE_SERVER_SESSION_REPLY_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/driver/result.h"

namespace nforge::server {

// A result as it is sent. Its report is serialized, so a repeated hit can use the same bytes again.
struct Reply {
  static Reply Of(CompileResult result);

  CompileResult Parsed() const;
  // Adds the manifest and the summary to the artifacts. `name` is for a graph that has none.
  void AddDocuments(std::string_view name);

  SharedBytes report;
  std::vector<Artifact> artifacts;
  bool cache_hit = false;

  // From the report, for the first message and the log.
  std::string key;
  std::string graph_name;
  std::string converter_version;
  int partitions = 0;
  int fallbacks = 0;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_SESSION_REPLY_H_
