#include "server/valkey/connection.h"

#include <boost/asio/io_context.hpp>
#include <boost/redis/connection.hpp>
#include <boost/redis/src.hpp>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"

// next_layer() is the only way to name the host in the handshake.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace nforge::server {
namespace {

namespace asio = boost::asio;
namespace redis = boost::redis;
using boost::system::error_code;

bool IsAddress(const std::string& host) {
  error_code error;
  asio::ip::make_address(host, error);
  return !error;
}

absl::StatusOr<asio::ssl::context> TlsContext(const ValkeySettings& settings) try {
  asio::ssl::context tls(asio::ssl::context::tls_client);
  if (!settings.url.tls) return tls;
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.set_verify_mode(asio::ssl::verify_peer);
  if (!settings.ca_file.empty()) {
    tls.load_verify_file(settings.ca_file);
  } else {
    tls.set_default_verify_paths();
    // OpenSSL's own default is a folder of the machine that built it.
    for (const char* roots :
         {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
      if (access(roots, R_OK) == 0) tls.load_verify_file(roots);
    }
  }
  const std::string& host = settings.url.host;
  X509_VERIFY_PARAM* expected = SSL_CTX_get0_param(tls.native_handle());
  if ((IsAddress(host) ? X509_VERIFY_PARAM_set1_ip_asc(expected, host.c_str())
                       : X509_VERIFY_PARAM_set1_host(expected, host.data(), host.size())) != 1)
    return absl::InvalidArgumentError("the shared cache's host cannot be verified");
  return tls;
} catch (const boost::system::system_error& error) {
  return absl::InvalidArgumentError(absl::StrCat("cannot read the shared cache's CA ",
                                                 Quoted(settings.ca_file), ": ",
                                                 error.code().message()));
}

absl::StatusOr<std::string> Password(const ValkeySettings& settings) {
  if (settings.password_file.empty()) return settings.url.password;
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes file, host::ReadFile(settings.password_file, 4096));
  return std::string(absl::StripSuffix(DecodeText(file.view()), "\n"));
}

class RedisConnection final : public ValkeyConnection {
 public:
  RedisConnection(const ValkeyUrl& url, std::string password, asio::ssl::context tls)
      : password_(std::move(password)),
        connection_(context_, std::move(tls),
                    redis::logger(redis::logger::level::err, [this](auto, std::string_view text) {
                      if (complaint_.empty()) complaint_ = text;
                    })) {
    if (url.tls && !IsAddress(url.host))
      SSL_set_tlsext_host_name(connection_.next_layer().native_handle(), url.host.c_str());
    redis::config config = {.use_ssl = url.tls,
                            .addr = {url.host, url.port},
                            .username = url.user,
                            .password = password_,
                            .clientname = "nforged",
                            .database_index = url.database};
    // The pool does both.
    config.health_check_interval = config.reconnect_wait_interval = {};
    config.read_buffer_append_size = size_t{64} << 10;
    config.max_read_size = size_t{64} << 20;
    connection_.async_run(config, [this](error_code error) { ended_ = error; });
  }

  absl::StatusOr<ValkeyReplies> Execute(std::span<const ValkeyCommand> commands,
                                        Clock::duration timeout) override {
    for (const ValkeyCommand& command : commands)
      request_.push_range(command.front(), command.begin() + 1, command.end());
    outcome_.reset();
    connection_.async_exec(request_, response_,
                           [this](error_code error, size_t) { outcome_ = error; });
    const Clock::time_point deadline = Clock::now() + timeout;
    while (!outcome_ && !ended_ && context_.run_one_until(deadline) > 0) {
    }
    // If it was this process that stood still, the reply is there already.
    if (!outcome_) context_.poll();
    if (!outcome_ && !ended_) return absl::DeadlineExceededError("it did not answer in time");
    if (const error_code error = outcome_ ? *outcome_ : ended_.value_or(error_code());
        error || !outcome_)
      return absl::UnavailableError(Scrubbed(complaint_.empty() ? error.message() : complaint_));

    if (!std::exchange(is_tuned_, true))
      connection_.next_layer().next_layer().set_option(asio::ip::tcp::no_delay(true));
    request_ = redis::request();
    redis::generic_response response = std::exchange(response_, {});
    if (response.has_error()) {
      const std::string text = Scrubbed(response.error().diagnostic);
      return absl::StrContains(text, "OOM ") ? absl::ResourceExhaustedError(text)
                                             : absl::FailedPreconditionError(text);
    }
    ValkeyReplies replies;
    for (redis::resp3::node& node : *response) replies.push_back(std::move(node.value));
    if (replies.size() != commands.size())
      return absl::FailedPreconditionError("its replies do not fit the commands");
    return replies;
  }

 private:
  // A server that does not know a command repeats its arguments.
  std::string Scrubbed(std::string_view text) const {
    text = text.substr(0, text.find(", with args"));
    return Printable(
        password_.empty() ? std::string(text) : absl::StrReplaceAll(text, {{password_, "..."}}),
        400);
  }

  const std::string password_;
  std::string complaint_;
  // An exchange that was given up still points to these.
  redis::request request_;
  redis::generic_response response_;
  std::optional<error_code> outcome_;
  std::optional<error_code> ended_;
  bool is_tuned_ = false;
  asio::io_context context_{1};
  redis::connection connection_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ValkeyConnection>> ValkeyConnection::Create(
    const ValkeySettings& settings) {
  NFORGE_ASSIGN_OR_RETURN(std::string password, Password(settings));
  NFORGE_ASSIGN_OR_RETURN(asio::ssl::context tls, TlsContext(settings));
  return std::make_unique<RedisConnection>(settings.url, std::move(password), std::move(tls));
}

}  // namespace nforge::server
