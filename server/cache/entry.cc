#include "server/cache/entry.h"

#include <openssl/evp.h>

#include <memory>
#include <span>

namespace nforge {
namespace {

constexpr std::string_view kMagic("NFCACHE\0", 8);
constexpr size_t kDigestBytes = 32;
constexpr size_t kHeaderBytes = kMagic.size() + 8 + kDigestBytes;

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
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr);
  EVP_DigestUpdate(context.get(), key.data(), key.size());
  for (const std::string_view piece : body)
    EVP_DigestUpdate(context.get(), piece.data(), piece.size());
  std::string header(kMagic);
  AppendNumber(header, kCacheEntryVersion);
  header.resize(kHeaderBytes);
  EVP_DigestFinal_ex(context.get(),
                     reinterpret_cast<unsigned char*>(&header[kHeaderBytes - kDigestBytes]),
                     nullptr);
  return header;
}

}  // namespace

EncodedEntry::EncodedEntry(std::string_view key, const CompileResult& result)
    : report_(result.report.SerializeAsString()) {
  pieces_ = {{}, {}, report_};
  for (const Artifact& artifact : result.artifacts)
    pieces_.insert(pieces_.end(), {artifact.name, artifact.data.view()});
  AppendNumber(sizes_, pieces_.size() - 2);
  for (const std::string_view part : std::span(pieces_).subspan(2))
    AppendNumber(sizes_, part.size());
  pieces_[1] = sizes_;
  pieces_[0] = header_ = Header(key, std::span(pieces_).subspan(1));
}

absl::StatusOr<CompileResult> DecodeEntry(std::string_view key, const SharedBytes& bytes) {
  const absl::Status damaged = absl::DataLossError("the cache entry is damaged");
  if (bytes.size() < kHeaderBytes + 8) return damaged;
  const std::string_view body = bytes.view().substr(kHeaderBytes);
  if (!bytes.view().starts_with(Header(key, std::span(&body, 1)))) return damaged;
  const uint64_t count = NumberAt(body, 0);
  if (count % 2 == 0 || count >= body.size() / 8) return damaged;
  std::vector<SharedBytes> parts;
  size_t offset = kHeaderBytes + 8 * (count + 1);
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t size = NumberAt(body, i + 1);
    if (size > bytes.size() - offset) return damaged;
    parts.push_back(bytes.Slice(offset, size));
    offset += size;
  }
  CompileResult result;
  if (!result.report.ParseFromString(parts[0].view())) return damaged;
  for (size_t i = 1; i < count; i += 2)
    result.artifacts.push_back({std::string(parts[i].view()), parts[i + 1]});
  return result;
}

}  // namespace nforge
