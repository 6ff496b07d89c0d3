#ifndef NFORGE_CORE_BASE_TEXT_H_
#define NFORGE_CORE_BASE_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace nforge {

// Users' text made safe for a terminal or a log line: control characters and invalid UTF-8 are
// escaped, and what exceeds `max_bytes` is cut.
std::string Printable(std::string_view text, size_t max_bytes = 200);

// The same, but its line feeds stay.
std::string PrintableLines(std::string_view text, size_t max_bytes);

// Printable text in single quotes.
std::string Quoted(std::string_view text);

// For a proto's string: bytes that are not UTF-8, as in some file names, are read as Latin-1.
std::string AsUtf8(std::string_view bytes);

// In double quotes, with all escaped that is not printable.
std::string JsonString(std::string_view text);

// Whether a file starts with UTF-16's byte-order mark.
bool IsUtf16(std::string_view bytes);

// A text file as UTF-8 with plain line feeds, however an editor saved it.
std::string DecodeText(std::string_view bytes);

// "512 B", "3.4 MiB"
std::string FormatBytes(uint64_t bytes);

// "2026-03-01 14:05:09", in UTC.
std::string FormatUtc(int64_t unix_milliseconds);

// Git LFS leaves a short text in place of a file that has not been fetched.
inline bool IsLfsPointer(std::string_view file) {
  return file.starts_with("version https://git-lfs");
}
inline constexpr std::string_view kIsLfsPointer =
    " is a Git LFS pointer, not the file itself. Fetch the file with 'git lfs pull'";

// "1 partition", "2 partitions"
std::string Counted(uint64_t count, std::string_view noun);

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_TEXT_H_
