#ifndef NFORGE_CLIENT_LIBRARY_EARLIER_RESULT_H_
#define NFORGE_CLIENT_LIBRARY_EARLIER_RESULT_H_

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace nforge {

// The files that a manifest names. Nothing unless it is one of ours.
std::optional<std::vector<std::string>> FilesNamedBy(const std::filesystem::path& manifest);

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_EARLIER_RESULT_H_
