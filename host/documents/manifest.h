#ifndef NFORGE_HOST_DOCUMENTS_MANIFEST_H_
#define NFORGE_HOST_DOCUMENTS_MANIFEST_H_

#include <string>
#include <string_view>

#include "google/protobuf/message.h"

namespace nforge {

inline constexpr std::string_view kManifestName = "manifest.json";
inline constexpr std::string_view kReportName = "report.html";
// No manifest names the HTML report, so it is known by how it starts.
inline constexpr std::string_view kReportStart =
    "<!doctype html><!-- nforge compile --report -->\n";

// As manifest.json is written: with the names of the .proto files, and every field.
std::string ToJson(const google::protobuf::Message& message, bool indented = true);

}  // namespace nforge

#endif  // NFORGE_HOST_DOCUMENTS_MANIFEST_H_
