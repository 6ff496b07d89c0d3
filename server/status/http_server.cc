#include "server/status/http_server.h"

#include <openssl/x509v3.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <deque>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "host/net/address.h"

namespace nforge::server {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using Tcp = asio::ip::tcp;

constexpr int kMaxConnections = 64;
constexpr auto kConnectionTime = std::chrono::seconds(10);

// It is made for each connection, so files that are replaced count at once.
asio::ssl::context TlsContext(const AuthSettings& auth) {
  asio::ssl::context tls(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.set_password_callback([](size_t, auto) { return ""; });
  tls.use_certificate_chain_file(auth.certificate_file);
  tls.use_private_key_file(auth.key_file, asio::ssl::context::pem);
  if (!auth.client_ca_file.empty()) {
    tls.load_verify_file(auth.client_ca_file);
    tls.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  }
  return tls;
}

// As for gRPC: the common name, or else the first alternative name.
std::string NameIn(X509* certificate) {
  if (certificate == nullptr) return "";
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const std::unique_ptr<GENERAL_NAMES, void (*)(GENERAL_NAMES*)> others(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  const ASN1_STRING* name = nullptr;
  if (const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1); index >= 0) {
    name = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
  } else if (sk_GENERAL_NAME_num(others.get()) > 0) {
    const GENERAL_NAME* first = sk_GENERAL_NAME_value(others.get(), 0);
    if (first->type == GEN_DNS || first->type == GEN_EMAIL || first->type == GEN_URI)
      name = first->d.ia5;
  }
  unsigned char* utf8 = nullptr;
  const int size = name != nullptr ? ASN1_STRING_to_UTF8(&utf8, name) : -1;
  if (size < 0) return "";
  std::string text = Printable(std::string(utf8, utf8 + size), 4096);
  OPENSSL_free(utf8);
  return text;
}

http::response<http::string_body> ToMessage(HttpResponse response, bool with_body) {
  http::response<http::string_body> message(static_cast<http::status>(response.status), 11);
  message.keep_alive(false);
  message.set(
      http::field::content_type,
      absl::StrCat(response.status == 200 ? response.type : "text/plain", "; charset=utf-8"));
  message.set(http::field::cache_control, "no-store");
  message.set("Content-Security-Policy",
              "default-src 'none'; script-src 'self'; connect-src 'self'; style-src "
              "'unsafe-inline'; img-src data:; frame-ancestors 'none'");
  message.set("X-Content-Type-Options", "nosniff");
  if (response.status == 401) message.set(http::field::www_authenticate, "Basic realm=\"nforged\"");
  if (response.status == 405) message.set(http::field::allow, "GET, HEAD");
  message.content_length(response.body.size());
  if (with_body) message.body() = std::move(response.body);
  return message;
}

class BeastServer final : public HttpServer {
 public:
  BeastServer(const host::HostAndPort& address, AuthSettings auth, Handler handler)
      : auth_(std::move(auth)),
        handler_(std::move(handler)),
        acceptor_(context_, *Tcp::resolver(context_).resolve(address.host, address.port).begin()),
        port_(acceptor_.local_endpoint().port()) {
    asio::co_spawn(context_, Accept(), asio::detached);
    thread_ = std::jthread([this] { context_.run(); });
  }
  ~BeastServer() override { context_.stop(); }

  int port() const override { return port_; }

 private:
  asio::awaitable<void> Accept() {
    while (true) {
      auto [error, socket] = co_await acceptor_.async_accept(asio::as_tuple(asio::use_awaitable));
      if (error) {
        // Without a pause, a lack of file descriptors would make this spin.
        asio::steady_timer pause(context_, std::chrono::milliseconds(100));
        co_await pause.async_wait(asio::use_awaitable);
      } else {
        std::erase_if(connections_, std::mem_fn(&std::weak_ptr<beast::tcp_stream>::expired));
        if (connections_.size() >= kMaxConnections) {
          connections_.front().lock()->close();
          connections_.pop_front();
        }
        const auto stream = std::make_shared<beast::tcp_stream>(std::move(socket));
        connections_.push_back(stream);
        asio::co_spawn(context_, Serve(*stream), [stream](const std::exception_ptr& /*broken*/) {});
      }
    }
  }

  asio::awaitable<void> Serve(beast::tcp_stream& stream) {
    stream.expires_after(kConnectionTime);
    if (!auth_.uses_tls()) co_return co_await Answer(stream, "");
    asio::ssl::context tls = TlsContext(auth_);
    asio::ssl::stream<beast::tcp_stream&> secure(stream, tls);
    co_await secure.async_handshake(asio::ssl::stream_base::server, asio::use_awaitable);
    co_await Answer(secure, NameIn(SSL_get0_peer_certificate(secure.native_handle())));
    co_await secure.async_shutdown(asio::use_awaitable);
  }

  template <typename Stream>
  asio::awaitable<void> Answer(Stream& stream, std::string certificate_name) {
    beast::flat_buffer buffer;
    http::request_parser<http::empty_body> parser;
    // Browsers send the cookies of every other service on the host.
    parser.header_limit(32 << 10);
    co_await http::async_read_header(stream, buffer, parser, asio::use_awaitable);
    const auto& request = parser.get();
    const bool is_head = request.method() == http::verb::head;
    HttpResponse response = {405, "This page is read-only.\n"};
    if (is_head || request.method() == http::verb::get) {
      response = handler_({request.target().substr(0, request.target().find('?')),
                           request[http::field::host], request[http::field::authorization],
                           std::move(certificate_name)});
    }
    const auto message = ToMessage(std::move(response), !is_head);
    co_await http::async_write(stream, message, asio::use_awaitable);
  }

  const AuthSettings auth_;
  const Handler handler_;
  // The oldest first.
  std::deque<std::weak_ptr<beast::tcp_stream>> connections_;
  asio::io_context context_{1};
  Tcp::acceptor acceptor_;
  const int port_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(std::string_view what,
                                                              std::string_view flag,
                                                              const std::string& address,
                                                              const AuthSettings& auth,
                                                              Handler handler) try {
  return std::make_unique<BeastServer>(host::SplitAddress(address), auth, std::move(handler));
} catch (const boost::system::system_error& error) {
  return absl::UnavailableError(absl::StrCat("cannot serve ", what, " on ", Quoted(address), ": ",
                                             error.code().message(),
                                             ". Choose another address with ", flag));
}

}  // namespace nforge::server
