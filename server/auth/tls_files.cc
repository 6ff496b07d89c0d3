#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"
#include "server/auth/authenticator.h"

namespace nforge::server {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
absl::StatusOr<Owned<T>> ReadPem(const std::string& path, std::string_view what,
                                 T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                                 void (*free)(T*)) {
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes file, host::ReadFile(path, size_t{16} << 20));
  const Owned<BIO> input(BIO_new_mem_buf(file.data(), static_cast<int>(file.size())), BIO_free_all);
  // Without this, OpenSSL would ask the terminal for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  Owned<T> object(parse(input.get(), nullptr, no_password, nullptr), free);
  if (!object)
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path), " holds no ", what, " in PEM form"));
  return object;
}

}  // namespace

absl::Status CheckTlsFiles(const AuthSettings& settings) {
  if (!settings.uses_tls()) return absl::OkStatus();
  NFORGE_ASSIGN_OR_RETURN(const auto certificate, ReadPem(settings.certificate_file, "certificate",
                                                          PEM_read_bio_X509, X509_free));
  NFORGE_ASSIGN_OR_RETURN(const auto key,
                          ReadPem(settings.key_file, "private key without a password",
                                  PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    return absl::InvalidArgumentError(absl::StrCat(Quoted(settings.key_file), " is not the key of ",
                                                   Quoted(settings.certificate_file)));
  if (settings.client_ca_file.empty()) return absl::OkStatus();
  return ReadPem(settings.client_ca_file, "certificate", PEM_read_bio_X509, X509_free).status();
}

}  // namespace nforge::server
