#include "server/daemon.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/version.h"
#include "grpc/health/v1/health.pb.h"
#include "host/net/address.h"
#include "host/process/process_tree.h"
#include "server/auth/tls_files.h"
#include "server/rpc/compile_service.h"
#include "server/status/status_page.h"
#include "server/valkey/valkey_tier.h"

namespace nforge::server {
namespace {

// Deadlines are this exact.
constexpr timespec kTick = {0, 100'000'000};
constexpr int64_t kTicksPerSecond = 10;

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

absl::StatusOr<std::unique_ptr<Sandbox>> OpenSandbox(const DaemonConfig& config,
                                                     Telemetry& telemetry) {
  Paths secrets = {config.auth.token_file, config.auth.key_file, config.shared_cache.password_file,
                   config.config_file, config.engine.cache.folder};
  std::erase(secrets, "");
  NFORGE_ASSIGN_OR_RETURN(std::unique_ptr<Sandbox> sandbox,
                          Sandbox::Create(config.sandbox, secrets));
  telemetry.SetSandbox("landlock", sandbox->has_landlock());
  telemetry.SetSandbox("seccomp", sandbox->has_seccomp());
  const bool is_lacking = config.sandbox.mode != SandboxSettings::kOff &&
                          !(sandbox->has_landlock() && sandbox->has_seccomp());
  LogLine(is_lacking ? LogLevel::kWarning : LogLevel::kInfo, "sandbox")
      .Text("landlock", sandbox->has_landlock() ? "on" : "off")
      .Text("seccomp", sandbox->has_seccomp() ? "on" : "off")
      .Text("message", is_lacking
                           ? "this kernel or container cannot fully confine workers and converters"
                           : "");
  return sandbox;
}

// Each large blob is a memory file.
void RaiseFileLimit() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &files);
}

class Daemon {
 public:
  Daemon(const DaemonConfig& config, const sigset_t& stop_signals, Telemetry& telemetry,
         TlsFiles& tls, Authenticator& authenticator, const host::Engine& engine, Workers& workers,
         WorkerPool& processes)
      : config_(config),
        stop_signals_(stop_signals),
        telemetry_(telemetry),
        tls_(tls),
        authenticator_(authenticator),
        engine_(engine),
        processes_(processes),
        services_(config.service, engine, workers, telemetry),
        service_(services_, authenticator, telemetry) {}

  absl::Status Run() {
    grpc::EnableDefaultHealthCheckService(true);
    // Reflection knows the descriptors that are linked in.
    grpc::health::v1::HealthCheckRequest::descriptor();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    telemetry_.SetVersion("compiler", FullVersion());
    const auto capabilities = engine_.Capabilities();
    for (const neutron::v1::ConverterInfo& converter : capabilities.converters()) {
      telemetry_.SetVersion("converter", converter.version());
      LogLine(LogLevel::kInfo, "converter")
          .Text("version", converter.version())
          .Text("route", converter.route());
    }
    UpdateGauges();
    std::unique_ptr<HttpServer> metrics;
    if (!config_.metrics.empty()) {
      NFORGE_ASSIGN_OR_RETURN(metrics,
                              HttpServer::Start("metrics", "--metrics", config_.metrics, {},
                                                std::bind_front(&Daemon::AnswerScrape, this)));
    }
    std::unique_ptr<HttpServer> status_page;
    if (!config_.status.empty()) {
      NFORGE_ASSIGN_OR_RETURN(
          status_page,
          HttpServer::Start("the status page", "--status", config_.status, tls_.served(),
                            std::bind_front(&Daemon::AnswerStatus, this)));
    }
    NFORGE_ASSIGN_OR_RETURN(const std::string listen, Listen());
    NFORGE_ASSIGN_OR_RETURN(const std::string health, ListenForProbes());
    LogLine(LogLevel::kInfo, "ready")
        .Text("listen", listen)
        .Text("health", health)
        .Text("metrics", metrics ? WithPort(config_.metrics, metrics->port()) : "off")
        .Text("status", status_page ? WithPort(config_.status, status_page->port()) : "")
        .Number("workers", config_.service.workers)
        .Text("version", FullVersion())
        .Text("cache", config_.engine.cache.folder.native());
    // Requests do not wait for this, however large the cache.
    const std::jthread recount([this](const std::stop_token& token) {
      if (host::DiskCache* disk = engine_.cache().disk())
        disk->Sweep([&token] { return token.stop_requested(); });
    });

    ServeUntil([this] { return config_.stop_with_stdin && StdinHasEnded(); });
    Drain();
    return absl::OkStatus();
  }

 private:
  // Returns the address, with its port.
  absl::StatusOr<std::string> Start(grpc::ServerBuilder& builder, std::string_view flag,
                                    const std::string& address,
                                    std::shared_ptr<grpc::ServerCredentials> credentials) {
    int port = 0;
    builder.AddListeningPort(address, std::move(credentials), &port);
    // Otherwise a second daemon would silently share the port.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (!server)
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", Quoted(address),
                       ": the address is invalid or in use. Choose another with ", flag));
    server->GetHealthCheckService()->SetServingStatus(
        neutron::v1::CompileService::service_full_name(), true);
    servers_.push_back(std::move(server));
    return WithPort(address, port);
  }

  // Kubernetes's gRPC probes cannot use TLS.
  absl::StatusOr<std::string> ListenForProbes() {
    if (config_.health.empty()) return "";
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(4096);
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(size_t{64} << 20).SetMaxThreads(4));
    return Start(builder, "--health", config_.health, grpc::InsecureServerCredentials());
  }

  absl::StatusOr<std::string> Listen() {
    grpc::ServerBuilder builder;
    // Both sides notice a peer that has vanished.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    // A call cannot be cancelled while its write is stuck in the kernel, as behind a stopped
    // process. This is also TCP_USER_TIMEOUT, which then ends the connection.
    builder.AddChannelArgument(
        GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
        static_cast<int>(std::clamp(config_.stall_seconds, 1.0, 20.0) * 1000));
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
    // So that clients look the name up again and find new replicas. Calls under way go on.
    if (config_.max_connection_seconds > 0)
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                                 static_cast<int>(config_.max_connection_seconds * 1000));
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    // For what gRPC holds before a request is admitted, and for reflection's threads.
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(size_t{1} << 30).SetMaxThreads(16));
    builder.RegisterService(&service_);
    return Start(builder, "--listen", config_.listen, Credentials(tls_.served()));
  }

  // False if a signal came first.
  bool ServeUntil(const std::function<bool()>& done) {
    while (!done()) {
      const int signal = sigtimedwait(&stop_signals_, nullptr, &kTick);
      if (signal == SIGTERM || signal == SIGINT) return false;
      services_.scheduler.Tick();
      FlushLog();
      UpdateGauges();
      if (++ticks_ % kTicksPerSecond != 0 && signal != SIGHUP) continue;
      service_.EndStalledCalls(Duration(stall_seconds_));
      processes_.Tend();
      services_.parked.DropOld();
      services_.results.DropOld();
      // Working folders that were too new at the start to count as abandoned are old enough now.
      if (ticks_ == 15 * kTicksPerSecond && !config_.engine.converters.empty())
        host::Workspace::RemoveAbandoned();
      LogReload("tokens", config_.auth.token_file, authenticator_.Reload());
      LogReload("tls", config_.auth.certificate_file, tls_.Reload());
    }
    return true;
  }

  void Drain() {
    is_stopping_ = true;
    for (const auto& server : servers_) server->GetHealthCheckService()->Shutdown();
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
    const auto last_moment = std::chrono::system_clock::now() + std::chrono::seconds(1);
    for (const auto& server : servers_) server->Shutdown(last_moment);
  }

  static void LogReload(std::string_view what, std::string_view file,
                        const absl::StatusOr<bool>& changed) {
    if (!changed.ok()) {
      LogLine(LogLevel::kError, absl::StrCat(what, "_not_reloaded"))
          .Text("error", changed.status().message());
    } else if (*changed) {
      LogLine(LogLevel::kInfo, absl::StrCat(what, "_reloaded")).Text("file", file);
    }
  }

  DaemonState State() const {
    const host::CacheSettings& limits = config_.engine.cache;
    const int workers = config_.service.workers;
    host::Cache& cache = engine_.cache();
    DaemonState state = {
        .is_stopping = is_stopping_,
        .seconds_up = Seconds(Clock::now() - started_),
        .pools = {{"intake", services_.intake.load(), workers + Services::kExtraIntakeThreads},
                  {"compiler", services_.scheduler.load(), workers},
                  {"converter", engine_.converter_load(),
                   config_.engine.converters.empty() ? 0 : config_.engine.converter_jobs}},
        .in_flight = {{"requests", services_.requests.used(), services_.requests.limit()},
                      {"queue", services_.scheduler.queued(), services_.scheduler.max_queue()},
                      {"bytes", services_.bytes.used(), services_.bytes.limit()}},
        .cache_tiers = {{"memory", cache.memory_bytes(), limits.memory_bytes}},
        .hits = telemetry_.hits(),
        .misses = telemetry_.misses()};
    if (host::DiskCache* disk = cache.disk())
      state.cache_tiers.push_back({"disk", disk->bytes(), limits.disk_bytes});
    if (const host::SharedTier* shared = cache.shared()) state.is_shared_cache_up = shared->is_up();
    return state;
  }

  void UpdateGauges() {
    const DaemonState state = State();
    for (const auto& [tier, used, limit] : state.cache_tiers)
      telemetry_.SetCacheBytes(tier, used, limit);
    for (const auto& [pool, load, threads] : state.pools)
      telemetry_.SetPoolLoad(pool, load.running, load.waiting, threads);
    for (const auto& [resource, used, limit] : state.in_flight)
      telemetry_.SetInFlight(resource, used, limit);
  }

  HttpResponse AnswerScrape(const HttpRequest& request) const {
    if (request.path != "/metrics" && request.path != "/metrics/")
      return {404, "The metrics are at /metrics.\n"};
    telemetry_.SetMemory("daemon", host::MemoryBytesOf(getpid()));
    telemetry_.SetMemory("workers", processes_.MemoryBytes());
    return {200, telemetry_.Text(), "text/plain; version=0.0.4"};
  }

  HttpResponse AnswerStatus(const HttpRequest& request) const {
    // Without this check, a site could point its own name here and have a browser read the page.
    if (!config_.auth.authenticates() && host::IsPublicName(host::SplitAddress(request.host).host))
      return {403, "Without credentials, ask for this page by an address or a local name.\n"};
    return AnswerStatusRequest(request, authenticator_, services_, State());
  }

  const DaemonConfig& config_;
  const sigset_t& stop_signals_;
  Telemetry& telemetry_;
  TlsFiles& tls_;
  Authenticator& authenticator_;
  const host::Engine& engine_;
  WorkerPool& processes_;
  Services services_;
  CompileService service_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  double stall_seconds_ = config_.stall_seconds;
  int64_t ticks_ = 0;
  const Clock::time_point started_ = Clock::now();
  std::atomic<bool> is_stopping_ = false;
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
  host::AdoptOrphans();
  RaiseFileLimit();

  TlsFiles tls(config.auth);
  NFORGE_RETURN_IF_ERROR(tls.Reload().status());
  Authenticator authenticator(config.auth);
  NFORGE_RETURN_IF_ERROR(authenticator.Reload().status());
  Telemetry telemetry;
  std::unique_ptr<host::SharedTier> shared;
  if (!config.shared_cache.url.host.empty()) {
    NFORGE_ASSIGN_OR_RETURN(shared, OpenValkeyTier(config.shared_cache, telemetry));
  }
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<Sandbox> sandbox, OpenSandbox(config, telemetry));
  WorkerLimits limits = config.worker_limits;
  limits.confined = sandbox->confines();
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<WorkerPool> processes,
                          WorkerPool::Start(config.service.workers + Services::kExtraIntakeThreads +
                                                Services::kSpareCompilers,
                                            limits, telemetry));
  Workers workers(config.quarantine_seconds, *processes, *sandbox, telemetry);
  host::EngineSettings settings = config.engine;
  settings.isolation = &workers;
  settings.tenant_jobs = config.service.tenant_jobs;
  settings.cache.shared = shared.get();
  NFORGE_ASSIGN_OR_RETURN(const std::unique_ptr<host::Engine> engine,
                          host::Engine::Create(settings, telemetry));
  return Daemon(config, signals, telemetry, tls, authenticator, *engine, workers, *processes).Run();
}

}  // namespace nforge::server
