#include "server/auth/tls_files.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"

namespace nforge::server {
namespace {

constexpr std::array kPaths = {&AuthSettings::certificate_file, &AuthSettings::key_file,
                               &AuthSettings::client_ca_file};

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
absl::StatusOr<Owned<T>> ParsePem(const SharedBytes& file, const std::string& path,
                                  std::string_view what,
                                  T* (*parse)(BIO*, T**, pem_password_cb*, void*),
                                  void (*free)(T*)) {
  const Owned<BIO> input(BIO_new_mem_buf(file.data(), static_cast<int>(file.size())), BIO_free_all);
  // Without this, OpenSSL would ask the terminal for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  Owned<T> object(parse(input.get(), nullptr, no_password, nullptr), free);
  if (!object)
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(path), " holds no ", what, " in PEM form"));
  return object;
}

absl::Status Check(const AuthSettings& paths, const std::array<SharedBytes, 3>& files) {
  NFORGE_ASSIGN_OR_RETURN(
      const auto certificate,
      ParsePem(files[0], paths.certificate_file, "certificate", PEM_read_bio_X509, X509_free));
  NFORGE_ASSIGN_OR_RETURN(const auto key,
                          ParsePem(files[1], paths.key_file, "private key without a password",
                                   PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    return absl::InvalidArgumentError(absl::StrCat(Quoted(paths.key_file), " is not the key of ",
                                                   Quoted(paths.certificate_file)));
  if (paths.client_ca_file.empty()) return absl::OkStatus();
  return ParsePem(files[2], paths.client_ca_file, "certificate", PEM_read_bio_X509, X509_free)
      .status();
}

// `copy` keeps its number, so that its path stays the same.
absl::Status Replace(int& copy, std::string_view bytes) {
  int file = memfd_create("tls", MFD_CLOEXEC);
  const bool is_done = file >= 0 && write(file, bytes.data(), bytes.size()) == std::ssize(bytes) &&
                       (copy < 0 || dup3(file, copy, O_CLOEXEC) >= 0);
  absl::Status status =
      is_done ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot copy a TLS file");
  if (is_done && copy < 0) std::swap(copy, file);
  if (file >= 0) close(file);
  return status;
}

}  // namespace

TlsFiles::~TlsFiles() {
  for (const int copy : copies_) {
    if (copy >= 0) close(copy);
  }
}

absl::StatusOr<bool> TlsFiles::Reload() {
  if (!given_.uses_tls()) return false;
  const size_t count = given_.client_ca_file.empty() ? 2 : 3;
  std::array<SharedBytes, 3> files;
  absl::Status status;
  std::string seen;
  for (size_t i = 0; i < count; ++i) {
    const absl::StatusOr<SharedBytes> file = host::ReadFile(given_.*kPaths[i], size_t{16} << 20);
    status.Update(file.status());
    files[i] = file.value_or(SharedBytes());
    seen += Sha256(files[i].view());
  }
  if (std::exchange(last_seen_, seen) == seen) return false;
  NFORGE_RETURN_IF_ERROR(status);
  NFORGE_RETURN_IF_ERROR(Check(given_, files));
  for (size_t i = 0; i < count; ++i) {
    NFORGE_RETURN_IF_ERROR(Replace(copies_[i], files[i].view()));
    served_.*kPaths[i] = absl::StrCat("/proc/self/fd/", copies_[i]);
  }
  return true;
}

}  // namespace nforge::server
