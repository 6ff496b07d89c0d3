#include "server/daemon.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/version.h"
#include "server/rpc/compile_service.h"

namespace nforge {
namespace {

// For the unary call. CompileStream has no such limit.
constexpr int kMaxMessageBytes = 256 << 20;
constexpr auto kShutdownGrace = std::chrono::seconds(30);

// ":7411" and "7411" mean loopback, not every interface.
std::string WithHost(const std::string& address) {
  if (address.starts_with(':')) return "127.0.0.1" + address;
  return address.find(':') == std::string::npos ? "127.0.0.1:" + address : address;
}

// Port 0 asks for any free one.
std::string WithPort(const std::string& address, int port) {
  return address.starts_with("unix")
             ? address
             : absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

}  // namespace

absl::Status RunDaemon(const DaemonConfig& config) {
  // Before any thread starts, so that all inherit the mask and only sigwait sees these.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);

  NFORGE_ASSIGN_OR_RETURN(DiskCache cache, DiskCache::Open(config.cache_dir));
  Telemetry telemetry;
  std::string metrics = "off";
  if (!config.metrics.empty()) {
    NFORGE_ASSIGN_OR_RETURN(const int port, telemetry.Expose(WithHost(config.metrics)));
    metrics = WithPort(WithHost(config.metrics), port);
  }
  const Engine engine(std::move(cache), telemetry);
  Scheduler scheduler(engine, config.workers, config.max_queue);
  CompileService service(scheduler, telemetry);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(WithHost(config.listen), grpc::InsecureServerCredentials(), &port);
  // Otherwise a second daemon would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server)
    return absl::UnavailableError(absl::StrCat("cannot listen on ", Quoted(config.listen),
                                               ": the address is invalid or in use"));
  server->GetHealthCheckService()->SetServingStatus(
      neutron::v1::CompileService::service_full_name(), true);
  spdlog::info("ready listen={} metrics={} workers={} version={}+{} cache={}",
               WithPort(WithHost(config.listen), port), metrics, config.workers, kVersion,
               BuildId(), Quoted(config.cache_dir));

  int signal = 0;
  sigwait(&stop_signals, &signal);
  spdlog::info("stopping signal={}", signal);
  server->GetHealthCheckService()->Shutdown();
  server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  return absl::OkStatus();
}

}  // namespace nforge
