#ifndef NFORGE_CLIENT_LIBRARY_OUTPUT_H_
#define NFORGE_CLIENT_LIBRARY_OUTPUT_H_

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "core/result.h"

namespace nforge {

// As manifest.json is written: with the names of the .proto files, and every field.
std::string ToJson(const google::protobuf::Message& message);

// Writes the artifacts and manifest.json into a folder, which may hold other files. Nothing is
// replaced until all is written, and the manifest is there only while every file that it names is
// its own. Artifacts of an earlier result that this one lacks are removed.
absl::Status WriteOutput(const CompileResult& result, const std::filesystem::path& folder);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_OUTPUT_H_
