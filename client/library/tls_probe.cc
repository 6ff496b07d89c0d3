#include "client/library/tls_probe.h"

#include <openssl/ssl.h>

#include <memory>

namespace nforge {

bool AsksForCertificate(const std::string& address) {
  bool is_asked = false;
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free);
  if (!context) return false;
  // It gives up there, so nothing is sent and the server need not be trusted.
  const auto on_request = [](SSL* /*connection*/, void* asked) {
    *static_cast<bool*>(asked) = true;
    return 0;
  };
  SSL_CTX_set_cert_cb(context.get(), on_request, &is_asked);
  constexpr unsigned char kHttp2[] = {2, 'h', '2'};
  SSL_CTX_set_alpn_protos(context.get(), kHttp2, sizeof kHttp2);
  const std::unique_ptr<BIO, void (*)(BIO*)> connection(BIO_new_ssl_connect(context.get()),
                                                        BIO_free_all);
  if (!connection || BIO_set_conn_hostname(connection.get(), address.c_str()) != 1) return false;
  BIO_do_connect_retry(connection.get(), /*timeout=*/3, /*nap_milliseconds=*/10);
  return is_asked;
}

}  // namespace nforge
