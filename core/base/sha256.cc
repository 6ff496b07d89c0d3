#include "core/base/sha256.h"

// The newer EVP interface loads a provider on first use, which takes as long as a small compile.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "absl/strings/escaping.h"

namespace nforge {

Sha256Hasher::Sha256Hasher() : state_(std::make_unique<SHA256_CTX>()) { SHA256_Init(state_.get()); }
Sha256Hasher::Sha256Hasher(Sha256Hasher&&) noexcept = default;
Sha256Hasher& Sha256Hasher::operator=(Sha256Hasher&&) noexcept = default;
Sha256Hasher::~Sha256Hasher() = default;

void Sha256Hasher::Add(std::string_view bytes) {
  SHA256_Update(state_.get(), bytes.data(), bytes.size());
}

std::string Sha256Hasher::Finish() {
  std::string digest(kSha256Bytes, '\0');
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), state_.get());
  return digest;
}

std::string Sha256(std::string_view bytes) {
  Sha256Hasher hasher;
  hasher.Add(bytes);
  return hasher.Finish();
}

std::string HexSha256(std::string_view bytes) { return absl::BytesToHexString(Sha256(bytes)); }

}  // namespace nforge
