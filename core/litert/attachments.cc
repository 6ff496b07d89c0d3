#include "core/litert/attachments.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace nforge::core::litert {
namespace {

constexpr size_t kEndBytes = 22, kEntryBytes = 46;

template <typename T>
T At(std::string_view bytes, size_t offset) {
  T value = 0;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

// Where the archive holds positions in the file. `bytes` is the file's end, from `first` on.
std::vector<size_t> FindPositions(std::string_view bytes, size_t first) {
  if (bytes.size() < kEndBytes || !bytes.substr(bytes.size() - kEndBytes).starts_with("PK\5\6"))
    return {};
  const size_t end = bytes.size() - kEndBytes;
  std::vector<size_t> places = {end + 16};
  for (size_t entry = At<uint32_t>(bytes, end + 16) - first; entry != end;) {
    if (entry > end || end - entry < kEntryBytes || !bytes.substr(entry).starts_with("PK\1\2"))
      return {};
    places.push_back(entry + 42);
    entry += kEntryBytes + At<uint16_t>(bytes, entry + 28) + At<uint16_t>(bytes, entry + 30) +
             At<uint16_t>(bytes, entry + 32);
  }
  return places;
}

}  // namespace

std::optional<size_t> FindAttachments(std::string_view file) {
  size_t first = file.size();
  for (const size_t place : FindPositions(file, 0))
    first = std::min<size_t>(first, At<uint32_t>(file, place));
  return first < file.size() ? std::optional(first) : std::nullopt;
}

std::string MoveAttachments(std::string_view archive, size_t from, size_t to) {
  std::string moved(archive);
  for (const size_t place : FindPositions(archive, from)) {
    const auto position = static_cast<uint32_t>(At<uint32_t>(archive, place) - from + to);
    std::memcpy(&moved[place], &position, sizeof position);
  }
  return moved;
}

}  // namespace nforge::core::litert
