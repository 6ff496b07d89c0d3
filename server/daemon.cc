#include "server/daemon.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/version.h"
#include "server/converter/process_tree.h"
#include "server/rpc/compile_service.h"

namespace nforge {
namespace {

// Deadlines are this exact.
constexpr timespec kTick = {0, 100'000'000};
constexpr int64_t kTicksPerSecond = 10;

Clock::duration Duration(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

bool StdinHasEnded() {
  pollfd input = {STDIN_FILENO, POLLIN};
  char byte = 0;
  return poll(&input, 1, 0) > 0 && read(STDIN_FILENO, &byte, 1) <= 0;
}

// Port 0 asks for any free one.
std::string WithPort(const std::string& address, int port) {
  return address.starts_with("unix")
             ? address
             : absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

// gRPC itself reads the files again every second.
std::shared_ptr<grpc::ServerCredentials> Credentials(const AuthSettings& auth) {
  namespace tls = grpc::experimental;
  if (!auth.uses_tls()) return grpc::InsecureServerCredentials();
  tls::TlsServerCredentialsOptions options(std::make_shared<tls::FileWatcherCertificateProvider>(
      auth.key_file, auth.certificate_file, auth.client_ca_file, 1));
  options.watch_identity_key_cert_pairs();
  if (!auth.client_ca_file.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

class Daemon {
 public:
  Daemon(const DaemonConfig& config, const sigset_t& stop_signals, Telemetry& telemetry,
         Authenticator& authenticator, const Engine& engine)
      : config_(config),
        stop_signals_(stop_signals),
        telemetry_(telemetry),
        authenticator_(authenticator),
        engine_(engine),
        services_(config.service, engine, telemetry),
        service_(services_, authenticator, telemetry) {}

  absl::Status Run() {
    telemetry_.SetVersion("compiler", FullVersion());
    const auto capabilities = engine_.Capabilities();
    for (const neutron::v1::ConverterInfo& converter : capabilities.converters()) {
      telemetry_.SetVersion("converter", converter.version());
      LogLine(LogLevel::kInfo, "converter")
          .Text("version", converter.version())
          .Text("route", converter.route());
    }
    UpdateGauges();
    std::string metrics = "off";
    if (!config_.metrics.empty()) {
      NFORGE_ASSIGN_OR_RETURN(const int port, telemetry_.Expose(config_.metrics));
      metrics = WithPort(config_.metrics, port);
    }
    NFORGE_ASSIGN_OR_RETURN(const int port, Listen());
    LogLine(LogLevel::kInfo, "ready")
        .Text("listen", WithPort(config_.listen, port))
        .Text("metrics", metrics)
        .Number("workers", config_.service.workers)
        .Text("version", FullVersion())
        .Text("cache", config_.engine.cache.folder.native());
    // Requests do not wait for this, however large the cache.
    const std::jthread recount([this](const std::stop_token& token) {
      if (DiskCache* disk = engine_.cache().disk())
        disk->Sweep([&token] { return token.stop_requested(); });
    });

    ServeUntil([this] { return config_.stop_with_stdin && StdinHasEnded(); });
    Drain();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<int> Listen() {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(config_.listen, Credentials(config_.auth), &port);
    // Otherwise a second daemon would silently share the port.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Both sides notice a peer that has vanished.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    // For what gRPC holds before a request is admitted, and for reflection's threads.
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(size_t{1} << 30).SetMaxThreads(16));
    builder.RegisterService(&service_);
    server_ = builder.BuildAndStart();
    if (!server_)
      return absl::UnavailableError(absl::StrCat("cannot listen on ", Quoted(config_.listen),
                                                 ": the address is invalid or in use"));
    server_->GetHealthCheckService()->SetServingStatus(
        neutron::v1::CompileService::service_full_name(), true);
    return port;
  }

  // False if a signal came first.
  bool ServeUntil(const std::function<bool()>& done) {
    while (!done()) {
      const int signal = sigtimedwait(&stop_signals_, nullptr, &kTick);
      if (signal == SIGTERM || signal == SIGINT) return false;
      services_.scheduler.Tick();
      UpdateGauges();
      if (++ticks_ % kTicksPerSecond != 0 && signal != SIGHUP) continue;
      service_.EndStalledCalls(Duration(stall_seconds_));
      services_.parked.DropOld();
      services_.results.DropOld();
      // Those that were too young to be judged at the start.
      if (ticks_ == 15 * kTicksPerSecond && !config_.engine.converters.empty())
        Workspace::RemoveAbandoned();
      ReloadTokens();
    }
    return true;
  }

  void Drain() {
    server_->GetHealthCheckService()->Shutdown();
    LogLine(LogLevel::kInfo, "stopping")
        .Number("requests", static_cast<double>(services_.requests.used()));
    // Load balancers need a moment to hear of it.
    const Clock::time_point close_at = Clock::now() + Duration(config_.drain_delay_seconds);
    const Clock::time_point give_up_at = close_at + Duration(config_.shutdown_grace_seconds);
    const bool is_patient = ServeUntil([&] { return Clock::now() >= close_at; });
    service_.StopAccepting();
    // A client that has gone quiet must not hold up the exit for long.
    stall_seconds_ = std::min(stall_seconds_, 5.0);
    if (is_patient)
      ServeUntil([&] { return services_.requests.used() == 0 || Clock::now() >= give_up_at; });
    services_.scheduler.CancelAll(absl::UnavailableError("the server is stopping"));
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  void ReloadTokens() {
    const absl::StatusOr<bool> changed = authenticator_.Reload();
    if (!changed.ok()) {
      LogLine(LogLevel::kError, "tokens_not_reloaded").Text("error", changed.status().message());
    } else if (*changed) {
      LogLine(LogLevel::kInfo, "tokens_reloaded").Text("file", config_.auth.token_file);
    }
  }

  void UpdateGauges() {
    const CacheSettings& limits = config_.engine.cache;
    telemetry_.SetCacheBytes("memory", engine_.cache().memory_bytes(), limits.memory_bytes);
    if (DiskCache* disk = engine_.cache().disk())
      telemetry_.SetCacheBytes("disk", disk->bytes(), limits.disk_bytes);
    for (const auto& [pool, load] : {std::pair("intake", services_.intake.load()),
                                     {"compiler", services_.scheduler.load()},
                                     {"converter", engine_.converter_load()}})
      telemetry_.SetPoolLoad(pool, load.running, load.waiting);
    telemetry_.SetInFlight("requests", services_.requests.used(), services_.requests.limit());
    telemetry_.SetInFlight("bytes", services_.bytes.used(), services_.bytes.limit());
    telemetry_.SetInFlight("queue", services_.scheduler.queued(), services_.scheduler.max_queue());
  }

  const DaemonConfig& config_;
  const sigset_t& stop_signals_;
  Telemetry& telemetry_;
  Authenticator& authenticator_;
  const Engine& engine_;
  Services services_;
  CompileService service_;
  std::unique_ptr<grpc::Server> server_;
  double stall_seconds_ = config_.stall_seconds;
  int64_t ticks_ = 0;
};

}  // namespace

absl::Status RunDaemon(const DaemonConfig& config) {
  // Before any thread starts, so that all inherit the mask and only sigtimedwait sees these.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  AdoptOrphans();

  NFORGE_RETURN_IF_ERROR(CheckTlsFiles(config.auth));
  Authenticator authenticator(config.auth);
  NFORGE_RETURN_IF_ERROR(authenticator.Reload().status());
  Telemetry telemetry;
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                          Engine::Create(config.engine, telemetry));
  return Daemon(config, signals, telemetry, authenticator, *engine).Run();
}

}  // namespace nforge
