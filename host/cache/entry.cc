#include "host/cache/entry.h"

#include <span>

#include "core/base/sha256.h"

namespace nforge::host {
namespace {

constexpr std::string_view kMagic("NFCACHE\0", 8);
constexpr size_t kHeaderBytes = kMagic.size() + 8 + kSha256Bytes;

void AppendNumber(std::string& out, uint64_t number) {
  for (int i = 0; i < 8; ++i) out += static_cast<char>(number >> (8 * i));
}

uint64_t NumberAt(std::string_view bytes, size_t index) {
  uint64_t number = 0;
  for (int i = 0; i < 8; ++i)
    number |= uint64_t{static_cast<uint8_t>(bytes[8 * index + i])} << (8 * i);
  return number;
}

std::string Header(std::string_view key, std::span<const std::string_view> body) {
  Sha256Hasher hasher;
  hasher.Add(key);
  for (const std::string_view piece : body) hasher.Add(piece);
  std::string header(kMagic);
  AppendNumber(header, kCacheEntryVersion);
  return header + hasher.Finish();
}

}  // namespace

uint64_t EntryBytes(const Record& record) {
  uint64_t bytes = kHeaderBytes + 8;
  for (const SharedBytes& part : record) bytes += 8 + part.size();
  return bytes;
}

EncodedEntry::EncodedEntry(std::string_view key, const Record& record) : pieces_(2) {
  for (const SharedBytes& part : record) pieces_.push_back(part.view());
  AppendNumber(sizes_, pieces_.size() - 2);
  for (const std::string_view part : std::span(pieces_).subspan(2))
    AppendNumber(sizes_, part.size());
  pieces_[1] = sizes_;
  pieces_[0] = header_ = Header(key, std::span(pieces_).subspan(1));
}

absl::StatusOr<Record> DecodeEntry(std::string_view key, const SharedBytes& bytes) {
  absl::Status damaged = absl::DataLossError("the cache entry is damaged");
  if (bytes.size() < kHeaderBytes + 8) return damaged;
  const std::string_view body = bytes.view().substr(kHeaderBytes);
  if (!bytes.view().starts_with(Header(key, std::span(&body, 1)))) return damaged;
  const uint64_t count = NumberAt(body, 0);
  if (count >= body.size() / 8) return damaged;
  Record parts;
  size_t offset = kHeaderBytes + 8 * (count + 1);
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t size = NumberAt(body, i + 1);
    if (size > bytes.size() - offset) return damaged;
    parts.push_back(bytes.Slice(offset, size));
    offset += size;
  }
  return parts;
}

}  // namespace nforge::host
