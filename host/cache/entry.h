#ifndef NFORGE_HOST_CACHE_ENTRY_H_
#define NFORGE_HOST_CACHE_ENTRY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/shared_bytes.h"

namespace nforge::host {

// What the cache holds under one key. Its users give the parts their meaning.
using Record = std::vector<SharedBytes>;

// A record as a file. Integers are little-endian.
//
//   8 bytes   "NFCACHE\0"
//   8 bytes   format version
//   32 bytes  SHA-256 of the key and of all that follows, so an entry is valid under one key only
//   8 bytes   number of parts, then 8 bytes for the size of each
//   the parts
inline constexpr uint64_t kCacheEntryVersion = 1;

uint64_t EntryBytes(const Record& record);

// The pieces of an entry, in order. They point into the record and into this object.
class EncodedEntry {
 public:
  EncodedEntry(std::string_view key, const Record& record);
  EncodedEntry(const EncodedEntry&) = delete;
  EncodedEntry& operator=(const EncodedEntry&) = delete;

  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  std::string header_;
  std::string sizes_;
  std::vector<std::string_view> pieces_;
};

// The parts share `bytes`. DATA_LOSS if the entry is damaged.
absl::StatusOr<Record> DecodeEntry(std::string_view key, const SharedBytes& bytes);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CACHE_ENTRY_H_
