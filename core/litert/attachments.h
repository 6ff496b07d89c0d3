#ifndef NFORGE_CORE_LITERT_ATTACHMENTS_H_
#define NFORGE_CORE_LITERT_ATTACHMENTS_H_

#include <optional>
#include <string>
#include <string_view>

namespace nforge::core::litert {

// LiteRT's metadata tools append a zip archive to a model. Nothing if the file has none.
std::optional<size_t> FindAttachments(std::string_view file);

// The archive, for when it starts at `to` in its file instead of at `from`.
std::string MoveAttachments(std::string_view archive, size_t from, size_t to);

}  // namespace nforge::core::litert

#endif  // NFORGE_CORE_LITERT_ATTACHMENTS_H_
