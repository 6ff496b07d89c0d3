#ifndef NFORGE_CLIENT_LIBRARY_OUTPUT_H_
#define NFORGE_CLIENT_LIBRARY_OUTPUT_H_

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/driver/result.h"
#include "host/documents/manifest.h"
#include "host/files/source_files.h"

namespace nforge {

// Writes the artifacts and manifest.json into a folder, which may hold other files. It writes all
// or nothing, and the manifest is there only while every file that it names is its own. Artifacts
// of an earlier result that this one lacks are removed, and another tool's manifest.json is
// renamed. Writers of one folder take turns. `warn` is told of a renamed manifest and of a long
// wait. None of `sources` is removed, and nothing is written if one would be replaced.
absl::Status WriteOutput(const CompileResult& result, const std::filesystem::path& folder);
absl::Status WriteOutput(const CompileResult& result, const std::filesystem::path& folder,
                         const std::function<void(std::string_view)>& warn,
                         const host::SourceFiles& sources = {});

// ALREADY_EXISTS if writing `path` would replace one of `sources`.
absl::Status CheckIsNoSource(const std::filesystem::path& path, const host::SourceFiles& sources);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_OUTPUT_H_
