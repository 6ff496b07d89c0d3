#include "client/cli/backend.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "host/flags/engine_flags.h"
#include "host/process/process_tree.h"

namespace nforge {
namespace {

std::atomic<bool> interrupted = false;

// So that converters are killed and their folders removed. A second signal ends the program.
void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction before = {};
    if (sigaction(signal, nullptr, &before) == 0 && before.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);
  }
}

Failure Usage(std::string_view message) {
  return {ExitCode::kUsage, absl::InvalidArgumentError(message)};
}

}  // namespace

void Backend::AddServerFlags(CLI::App& command) {
  RemoteSettings& settings = remote_settings_;
  command.option_defaults()->group("Daemon");
  command.add_option("--server", settings.address, "The daemon (default: $NFORGE_SERVER)")
      ->type_name("ADDR");
  timeout_ = command
                 .add_option("--timeout", settings.timeout_seconds,
                             "How long to wait (default: 3600 for a daemon)")
                 ->check(CLI::Range(0.001, 1e6).description(""))
                 ->type_name("SECONDS");
  command
      .add_option_function<int>(
          "--retries", [&settings](int count) { settings.retries = settings.busy_retries = count; },
          "Attempts after the first (default: 5, and for a busy daemon until the timeout)")
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("N");
  command.add_flag("--tls", settings.tls, "Use TLS, with the system's roots")
      ->envname("NFORGE_TLS");
  command.add_option("--tls-ca", settings.ca_file, "Use TLS, and trust this")
      ->envname("NFORGE_TLS_CA")
      ->type_name("FILE");
  command.add_option("--tls-cert", settings.certificate_file, "This client's certificate")
      ->envname("NFORGE_TLS_CERT")
      ->type_name("FILE");
  command.add_option("--tls-key", settings.key_file, "Its private key")
      ->envname("NFORGE_TLS_KEY")
      ->type_name("FILE");
  command.add_option("--tls-name", settings.tls_name, "The name in the daemon's certificate")
      ->envname("NFORGE_TLS_NAME")
      ->type_name("NAME");
  command
      .add_option("--token-file", settings.token_file,
                  "The bearer token (default: the value of $NFORGE_TOKEN)")
      ->envname("NFORGE_TOKEN_FILE")
      ->type_name("FILE");
  command
      .add_flag("--allow-plaintext", settings.allow_plaintext,
                "Send the token beyond loopback without TLS")
      ->envname("NFORGE_ALLOW_PLAINTEXT");
  command
      .add_option("--tenant", settings.tenant,
                  "Whose share to use, on a daemon without credentials")
      ->envname("NFORGE_TENANT")
      ->type_name("NAME");
}

void Backend::AddFlags(CLI::App& command) {
  can_be_local_ = true;
  AddServerFlags(command);
  command.option_defaults()->group("In this process");
  command.add_flag("--local", is_local_, "Use no daemon (the default without one)")
      ->excludes("--server");
  host::AddCacheFlags(command, local_settings_.engine.cache);
  host::AddConverterFlags(command, local_settings_.engine);
  host::AddPassFlags(command, local_settings_.engine);
}

void Backend::AddFallbackFlag(CLI::App& command) {
  command.add_flag("--fallback-local", falls_back_,
                   "Compile here if the daemon is unreachable or stays busy");
}

void Backend::DumpPasses(decltype(EngineSettings::dump_pass) dump) {
  is_local_ = true;
  local_settings_.engine.dump_pass = std::move(dump);
}

Failure Backend::Open(Program& program) {
  RemoteSettings& settings = remote_settings_;
  const bool has_converters = !local_settings_.engine.converters.empty();
  if (!settings.address.empty() && !falls_back_ &&
      (has_converters || !local_settings_.engine.cache.folder.empty()))
    return Usage("--converter and --cache-dir are for this process; a daemon has its own");
  const char* address = std::getenv("NFORGE_SERVER");
  if (address != nullptr && settings.address.empty() && !is_local_ &&
      (falls_back_ || !has_converters))
    settings.address = address;
  if (settings.address.empty())
    return can_be_local_ ? OpenLocal(program.console)
                         : Usage("name a daemon with --server or NFORGE_SERVER");

  if (const char* token = std::getenv("NFORGE_TOKEN")) settings.token = token;
  if (falls_back_) settings.busy_retries = settings.retries;
  absl::StatusOr<std::unique_ptr<RemoteCompiler>> remote = program.connect(settings);
  if (!remote.ok())
    return {absl::IsInvalidArgument(remote.status()) ? ExitCode::kUsage : ExitCode::kFileError,
            remote.status()};
  remote_ = *std::move(remote);
  return {};
}

Failure Backend::OpenLocal(Console& console) {
  const Lock lock(mutex_);
  if (local_) return {};
  if (!local_settings_.engine.converters.empty()) {
    CatchInterrupts();
    host::AdoptOrphans();
  }
  local_settings_.on_cache_error = [&console](const absl::Status& error) {
    console.Warn(absl::StrCat("cache: ", error.message()));
  };
  if (timeout_->count() > 0) local_settings_.timeout_seconds = remote_settings_.timeout_seconds;
  local_settings_.check = [] {
    return interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
  };
  absl::StatusOr<std::unique_ptr<Compiler>> local = MakeLocalCompiler(local_settings_);
  if (!local.ok())
    return {absl::IsAborted(local.status()) ? ExitCode::kConverterFailed : ExitCode::kFileError,
            local.status()};
  local_ = *std::move(local);
  return {};
}

Failure Backend::Compile(std::string_view file, const neutron::v1::CompileOptions& options,
                         const CallOptions& call, Console& console, CompileResult& result) {
  const auto attempt = [&](Compiler& compiler) {
    absl::StatusOr<CompileResult> compiled = compiler.Compile(file, options, call);
    if (!compiled.ok()) return CompilerFailure(compiled.status(), &compiler == remote_.get());
    result = *std::move(compiled);
    return Failure();
  };
  Failure failure = attempt(compiler());
  if (!remote_ || !falls_back_ || failure.code != ExitCode::kServerUnavailable) return failure;
  console.Warn(
      absl::StrCat("compiling here",
                   local_settings_.engine.converters.empty() ? ", without a converter: " : ": ",
                   failure.status.message()));
  if (Failure unopened = OpenLocal(console)) return unopened;
  return attempt(*local_);
}

}  // namespace nforge
