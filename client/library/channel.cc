#include "client/library/channel.h"

#include <grpcpp/create_channel.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/library/replicas.h"
#include "client/library/tls_probe.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"
#include "host/net/address.h"

namespace nforge {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kFirstBackoff(0.1), kMaxBackoff(10);
// A replica that takes longer to connect is taken for gone.
constexpr auto kConnectTime = std::chrono::seconds(3);
constexpr const char* kAnyOne =
    R"({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]})";
constexpr const char* kInTurn =
    R"({"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}})";

absl::StatusOr<std::string> ReadText(const std::string& path) {
  if (path.empty()) return "";
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes file, host::ReadFile(path, size_t{16} << 20));
  return DecodeText(file.view());
}

// gRPC reports every failed connection as UNAVAILABLE, and only its words tell them apart.
bool RejectsCertificate(const grpc::Status& status, const std::string& address) {
  const std::string message = absl::AsciiStrToLower(status.error_message());
  const auto says = [&message](std::string_view words) {
    return absl::StrContains(message, words);
  };
  if (status.error_code() != grpc::StatusCode::UNAVAILABLE || !says("last error")) return false;
  if (says("certificate") || says("hostname verification") || says("unknown_ca")) return true;
  if (!says("socket closed") && !says("reset by peer") && !says("broken pipe")) return false;
  const std::vector<std::string> replicas = AddressesBehind(address);
  return !replicas.empty() && AsksForCertificate(replicas.front());
}

std::optional<Seconds> RequestedDelay(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find("grpc-retry-pushback-ms");
  uint32_t milliseconds = 0;
  if (found == trailers.end() ||
      !absl::SimpleAtoi({found->second.data(), found->second.size()}, &milliseconds))
    return std::nullopt;
  return Seconds(milliseconds / 1000.0);
}

}  // namespace

void KeepTlsUntilExit() { OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr); }

absl::StatusOr<std::unique_ptr<Channel>> Channel::Open(RemoteSettings settings) {
  KeepTlsUntilExit();
  settings.address = host::WithHost(settings.address);
  if (!settings.token_file.empty()) {
    NFORGE_ASSIGN_OR_RETURN(settings.token, ReadText(settings.token_file));
  }
  absl::StripAsciiWhitespace(&settings.token);
  if (!settings.token_file.empty() && std::ranges::any_of(settings.token, absl::ascii_isspace))
    return absl::InvalidArgumentError(
        "the client's token file must hold one word, the token. The file with lines of TENANT "
        "TOKEN is the daemon's");
  // gRPC aborts on other characters in metadata.
  if (!std::ranges::all_of(settings.token + settings.tenant, absl::ascii_isgraph))
    return absl::InvalidArgumentError("a token or a tenant must be one word of ASCII");
  if (settings.certificate_file.empty() != settings.key_file.empty())
    return absl::InvalidArgumentError("a client's certificate and its key go together");
  grpc::SslCredentialsOptions tls;
  NFORGE_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadText(settings.ca_file));
  NFORGE_ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadText(settings.certificate_file));
  NFORGE_ASSIGN_OR_RETURN(tls.pem_private_key, ReadText(settings.key_file));
  settings.tls |= !(settings.ca_file + settings.certificate_file + settings.tls_name).empty();
  if (settings.tls && settings.tls_name.empty() && settings.address.find(',') != std::string::npos)
    return absl::InvalidArgumentError("TLS with a list of addresses needs --tls-name");
  if (!settings.token.empty() && !settings.tls && !settings.allow_plaintext &&
      !host::IsLoopback(settings.address))
    return absl::InvalidArgumentError(
        "the token would cross the network unencrypted. Use --tls or --tls-ca, or else "
        "--allow-plaintext");

  auto credentials = settings.tls ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials();
  return std::unique_ptr<Channel>(new Channel(std::move(settings), std::move(credentials), ""));
}

std::shared_ptr<grpc::Channel> Channel::Current(const grpc::Channel* failed) {
  const Lock lock(mutex_);
  if (!channel_ || channel_.get() == failed)
    channel_ = Connect(replica_.empty() ? kInTurn : kAnyOne);
  return channel_;
}

std::shared_ptr<grpc::Channel> Channel::Connect(const char* policy) const {
  grpc::ChannelArguments arguments;
  // A new channel then looks the name up and connects anew, which behind a load balancer is the
  // only way to another daemon.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetServiceConfigJSON(policy);
  if (!settings_.tls_name.empty()) {
    arguments.SetSslTargetNameOverride(settings_.tls_name);
  } else if (!replica_.empty() && replica_ != settings_.address &&
             !settings_.address.starts_with("ipv")) {
    // Its certificate is for the name.
    const std::string name(absl::StripPrefix(absl::StripPrefix(settings_.address, "dns:"), "///"));
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name);
    arguments.SetSslTargetNameOverride(host::SplitAddress(name).host);
  }
  // Call does the retrying, and gRPC would keep a copy of the upload for its own.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(replica_.empty() ? settings_.address : replica_, credentials_,
                                   arguments);
}

std::vector<std::unique_ptr<Channel>> Channel::Replicas() const {
  std::vector<std::unique_ptr<Channel>> replicas;
  if (const std::vector<std::string> addresses = AddressesBehind(settings_.address);
      addresses.size() > 1) {
    for (const std::string& address : addresses) {
      replicas.emplace_back(new Channel(settings_, credentials_, address));
      replicas.back()->Current()->GetState(/*try_to_connect=*/true);
    }
  }
  const auto deadline = std::chrono::system_clock::now() + kConnectTime;
  std::erase_if(replicas, [deadline](const std::unique_ptr<Channel>& replica) {
    const std::shared_ptr<grpc::Channel> channel = replica->Current();
    while (true) {
      const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
      if (state == GRPC_CHANNEL_READY) return false;
      if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel->WaitForStateChange(state, deadline))
        return true;
    }
  });
  if (replicas.empty())
    replicas.emplace_back(new Channel(settings_, credentials_, settings_.address));
  return replicas;
}

absl::Status Channel::Call(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& attempt,
                           const CallOptions& call) {
  using std::chrono::system_clock;
  const auto deadline = system_clock::now() + std::chrono::duration_cast<system_clock::duration>(
                                                  Seconds(settings_.timeout_seconds));
  std::random_device random;
  std::shared_ptr<grpc::Channel> shared;
  // The first call picks a replica at random. The shared channel would pick the one that connects
  // first, so every short-lived process would use the nearest.
  bool to_any_one = !has_called_.exchange(true);
  for (int failures = 0, refusals = 0;;) {
    grpc::ClientContext context;
    context.set_deadline(deadline);
    if (!settings_.token.empty()) context.AddMetadata("authorization", "Bearer " + settings_.token);
    if (!settings_.tenant.empty()) context.AddMetadata("nforge-tenant", settings_.tenant);
    if (!call.name.empty()) context.AddMetadata("nforge-name-bin", Printable(call.name));
    if (call.explains_failure) context.AddMetadata("nforge-explains-failure", "1");
    Stub stub(to_any_one && replica_.empty() ? Connect(kAnyOne) : shared = Current(shared.get()));
    grpc::Status status = attempt(stub, context);
    // Without the daemon's own trailer, it is the stream that was cut, and not the job.
    if (status.error_code() == grpc::StatusCode::CANCELLED &&
        !context.GetServerTrailingMetadata().contains("nforge-request-id"))
      status = {grpc::StatusCode::UNAVAILABLE, "the call was cut off"};
    const std::optional<Seconds> asked = status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED
                                             ? RequestedDelay(context)
                                             : std::nullopt;
    const Seconds backoff =
        std::min(kFirstBackoff * std::exp2(std::min(failures + refusals, 16)), kMaxBackoff);
    // Clients that were turned away together must not come back together.
    const Seconds delay = std::max(backoff, asked.value_or(Seconds())) *
                          std::uniform_real_distribution(1.0, 1.5)(random);
    const bool may_retry = asked ? refusals++ < settings_.busy_retries
                                 : status.error_code() == grpc::StatusCode::UNAVAILABLE &&
                                       failures++ < settings_.retries;
    if (!may_retry || system_clock::now() + delay >= deadline) return Explain(status);
    if (call.on_progress) call.on_progress(asked ? "waiting for the busy server" : "reconnecting");
    std::this_thread::sleep_for(delay);
    // The shared channel skips replicas that are stopping. A new connection reaches one even if all
    // are stopping, so retries use the two by turns.
    to_any_one = asked || !to_any_one;
  }
}

absl::Status Channel::Explain(const grpc::Status& status) const {
  const std::string server = Quoted(settings_.address),
                    detail = Printable(status.error_message(), 400);
  if (settings_.tls && RejectsCertificate(status, settings_.address))
    return absl::UnauthenticatedError(
        absl::StrCat("a certificate was rejected in the handshake with ", server, " (", detail,
                     "). Check --tls-ca, --tls-name and --tls-cert"));
  switch (status.error_code()) {
    case grpc::StatusCode::UNAVAILABLE:
      return absl::UnavailableError(absl::StrCat(
          "cannot reach the server at ", server, " (", detail,
          "). Start nforged there, check that both sides agree on TLS, or use --local"));
    case grpc::StatusCode::UNIMPLEMENTED:
      return absl::UnavailableError(
          absl::StrCat("the server at ", server, " is not nforged (", detail, ")"));
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return absl::DeadlineExceededError(
          absl::StrCat("the server at ", server, " did not answer in time"));
    case grpc::StatusCode::UNAUTHENTICATED:
      return absl::UnauthenticatedError(
          absl::StrCat(detail, ". Set NFORGE_TOKEN, or use --token-file"));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }
}

}  // namespace nforge
