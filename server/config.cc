#include "server/config.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/driver/version.h"
#include "host/files/files.h"
#include "host/flags/engine_flags.h"
#include "host/net/address.h"
#include "server/config_syntax.h"

namespace nforge::server {
namespace {

constexpr std::string_view kConfigVersion = "1";
constexpr int kUsageError = 2;

struct Consent {
  bool unauthenticated = false;
  bool plaintext = false;
  bool public_metrics = false;
};

std::string DefaultCacheDir() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0')
    return std::string(cache) + "/nforged";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.cache/nforged" : "nforged-cache";
}

void AddSharedCacheFlags(CLI::App& app, ValkeySettings& settings) {
  app.option_defaults()->group("Shared cache");
  const auto set_url = [&settings](const std::string& text) {
    if (text.empty()) return;
    const absl::StatusOr<ValkeyUrl> url = ParseValkeyUrl(text);
    if (!url.ok())
      throw CLI::ValidationError("--shared-cache", std::string(url.status().message()));
    settings.url = *url;
  };
  // CLI11's error for a repeated value would quote it, password and all.
  app.add_option_function<std::string>("--shared-cache", set_url,
                                       "Share a cache in Valkey or Redis: valkey[s]://HOST[:PORT]")
      ->type_name("URL")
      ->take_last();
  app.add_option("--shared-cache-password-file", settings.password_file, "Its password")
      ->type_name("FILE");
  app.add_option("--shared-cache-ca", settings.ca_file, "Trust this instead of the system's roots")
      ->type_name("FILE");
  const auto add_seconds = [&app](const std::string& flag, auto& value, double least,
                                  const std::string& help) {
    app.add_option(flag, value, help)
        ->check(CLI::Range(least, 1e9).description(""))
        ->type_name("SECONDS")
        ->capture_default_str();
  };
  add_seconds("--shared-cache-timeout", settings.timeout_seconds, 0.001,
              "A slower answer counts as an outage");
  add_seconds("--shared-cache-lease", settings.lease_seconds, 0.1,
              "How long a dead replica's conversion is waited for");
  add_seconds("--shared-cache-expiry", settings.expiry_seconds, 1,
              "How long an unused entry stays");
}

void AddSandboxFlags(CLI::App& app, SandboxSettings& settings) {
  const std::map<std::string, SandboxSettings::Mode> modes = {
      {"auto", SandboxSettings::kAuto},
      {"required", SandboxSettings::kRequired},
      {"off", SandboxSettings::kOff}};
  app.add_option_function<std::string>(
         "--sandbox",
         [&settings, modes](const std::string& name) { settings.mode = modes.at(name); },
         "Confine workers and converters (default: auto, as far as the kernel can)")
      ->check(CLI::IsMember(modes))
      ->type_name("");
  app.add_option("--sandbox-read", settings.readable, "A converter may also read this; repeatable")
      ->type_name("PATH")
      ->allow_extra_args(false);
  app.add_option("--sandbox-write", settings.writable,
                 "A converter may also write this; repeatable")
      ->type_name("PATH")
      ->allow_extra_args(false);
}

// Each value is for one tenant, as in "ci=4", or else for all others.
void AddTenantLimit(CLI::App& app, const std::string& flag, host::TenantLimit& limit, bool is_size,
                    const std::string& help) {
  const auto add = [flag, &limit, is_size](const std::vector<std::string>& given) {
    for (const std::string& text : given) {
      const size_t mark = text.rfind('=');
      std::string amount = text.substr(mark + 1);
      if (const std::string fault = is_size ? host::AsBytes()(amount) : ""; !fault.empty())
        throw CLI::ValidationError(flag, fault);
      int64_t& value =
          mark == std::string::npos ? limit.of_others : limit.by_name[text.substr(0, mark)];
      if (mark == 0 || !absl::SimpleAtoi(amount, &value) || value < 0)
        throw CLI::ValidationError(flag, absl::StrCat(Quoted(text), " is not as in 4 or TENANT=4"));
    }
  };
  app.add_option_function<std::vector<std::string>>(flag, add,
                                                    help + "; repeatable (default: none)")
      ->type_name(is_size ? "[TENANT=]SIZE" : "[TENANT=]N")
      ->allow_extra_args(false);
}

void AddFlags(CLI::App& app, DaemonConfig& config, Consent& consent) {
  const auto add_count = [&app](const std::string& flag, int& value, int most,
                                const std::string& help) {
    app.add_option(flag, value, help)
        ->check(CLI::Range(1, most).description(""))
        ->type_name("N")
        ->capture_default_str();
  };
  const auto add_seconds = [&app](const std::string& flag, double& value, const std::string& help) {
    app.add_option(flag, value, help)
        ->check(CLI::Range(0.0, 1e6).description(""))
        ->type_name("SECONDS")
        ->capture_default_str();
  };
  app.add_option("--listen", config.listen, "Address for gRPC: HOST:PORT or unix:PATH")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--metrics", config.metrics, "Address for Prometheus's /metrics; empty for none")
      ->type_name("ADDR")
      ->capture_default_str()
      ->expected(0, 1)
      ->default_str("");
  app.add_option("--status", config.status, "Address for the status page (default: none)")
      ->type_name("ADDR");
  app.add_option("--health", config.health, "Also serve gRPC's health here, without TLS")
      ->type_name("ADDR");
  const std::map<std::string, LogLevel> levels = {{"debug", LogLevel::kDebug},
                                                  {"info", LogLevel::kInfo},
                                                  {"warn", LogLevel::kWarning},
                                                  {"error", LogLevel::kError}};
  app.add_option_function<std::string>(
         "--log-level",
         [&config, levels](const std::string& name) { config.log_level = levels.at(name); },
         "Least level that is logged (default: info)")
      ->check(CLI::IsMember(levels))
      ->type_name("");

  host::AddPassFlags(app, config.engine);

  app.option_defaults()->group("Load");
  ServiceSettings& service = config.service;
  service.workers = host::UsableCores();
  add_count("--workers", service.workers, 1024, "Graphs compiled at once");
  AddTenantLimit(app, "--tenant-jobs", service.tenant_jobs, /*is_size=*/false,
                 "Limit of a tenant's running compiles, and of its conversions");
  add_count("--max-queue", service.max_queue, 1'000'000, "Distinct compiles that run or wait");
  add_count("--max-requests", service.max_requests, 1'000'000,
            "Requests in flight, hits and merged ones included");
  host::AddSize(app, "--max-bytes-in-flight", service.max_bytes_in_flight,
                "Models and results that requests hold (default: 4GiB)");
  add_count("--max-job-seconds", service.max_job_seconds, 1'000'000,
            "Deadline of a job that has no earlier one");
  host::AddSize(
      app, "--worker-memory", config.worker_limits.memory_bytes,
      "Limit of each worker process; 0 for none (default: 1GiB and twice the bytes in flight)");
  app.add_option("--worker-timeout", config.worker_limits.seconds,
                 "How long a worker may take to read or compile a model")
      ->check(CLI::Range(0.01, 1e6).description(""))
      ->type_name("SECONDS")
      ->capture_default_str();
  add_seconds("--quarantine", config.quarantine_seconds,
              "How long a model that has ended a worker is refused");
  add_seconds("--stall-timeout", config.stall_seconds,
              "How long a client may leave a transfer standing");
  add_seconds("--max-connection-age", config.max_connection_seconds,
              "After this, a client connects anew for its next call; 0 for never");
  add_seconds("--drain-delay", config.drain_delay_seconds,
              "After SIGTERM, how long new requests are still taken");
  add_seconds("--shutdown-grace", config.shutdown_grace_seconds,
              "After that, how long jobs have to finish");

  app.add_flag("--stop-with-stdin", config.stop_with_stdin,
               "Stop as for SIGTERM when standard input ends");

  app.option_defaults()->group("Cache");
  config.engine.cache.folder = DefaultCacheDir();
  host::AddCacheFlags(app, config.engine.cache);
  AddTenantLimit(app, "--tenant-cache-size", config.engine.cache.tenant_bytes, /*is_size=*/true,
                 "Limit of a tenant's part of that folder");
  host::AddSize(app, "--memory-cache-size", config.engine.cache.memory_bytes,
                "Limit of the memory tier (default: 256MiB)");

  AddSharedCacheFlags(app, config.shared_cache);

  app.option_defaults()->group("Converter");
  host::AddConverterFlags(app, config.engine);

  app.option_defaults()->group("Security");
  AuthSettings& auth = config.auth;
  app.add_option("--tls-cert", auth.certificate_file, "Serve TLS with this certificate chain")
      ->type_name("FILE");
  app.add_option("--tls-key", auth.key_file, "Its private key")->type_name("FILE");
  app.add_option("--tls-client-ca", auth.client_ca_file,
                 "Require client certificates that this has signed")
      ->type_name("FILE");
  app.add_option("--token-file", auth.token_file,
                 "Require a bearer token from these lines of TENANT TOKEN")
      ->type_name("FILE");
  app.add_option("--admin", auth.administrators, "A tenant that may evict; repeatable")
      ->type_name("TENANT")
      ->allow_extra_args(false);
  AddSandboxFlags(app, config.sandbox);
  app.add_flag("--allow-unauthenticated", consent.unauthenticated,
               "Listen beyond loopback with neither tokens nor client certificates");
  app.add_flag("--allow-plaintext", consent.plaintext,
               "Take tokens beyond loopback without TLS, as behind a mesh");
  app.add_flag("--public-metrics", consent.public_metrics,
               "Serve metrics, which need no credentials, beyond loopback");
}

// Gives its values to an option that has none from a source of higher rank.
void Offer(CLI::Option& option, const std::vector<std::string>& values,
           std::string_view source) try {
  if (option.count() > 0 || values.empty()) return;
  option.add_result(values);
  option.run_callback();
} catch (const CLI::ParseError& error) {
  throw CLI::ValidationError(absl::StrCat(source, ": ", error.what()));
}

std::string VariableOf(const CLI::Option& option) {
  return "NFORGED_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(option.get_single_name(), {{"-", "_"}}));
}

bool IsSetting(const CLI::Option* option) {
  return option != nullptr && option->get_configurable();
}

void ApplyEnvironment(CLI::App& app) {
  for (CLI::Option* option :
       app.get_options([](CLI::Option* o) { return IsSetting(o) || o->check_lname("config"); })) {
    const std::string variable = VariableOf(*option);
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr) continue;
    const bool is_list = option->get_items_expected_max() > 1;
    Offer(*option,
          is_list ? std::vector<std::string>(absl::StrSplit(value, ',', absl::SkipEmpty()))
                  : std::vector<std::string>{value},
          variable);
  }
}

void ApplyFile(CLI::App& app, const std::string& path) {
  const absl::StatusOr<SharedBytes> file = host::ReadFile(path, size_t{1} << 20);
  if (!file.ok()) throw CLI::ValidationError(std::string(file.status().message()));
  std::istringstream text(DecodeText(file->view()));
  const std::string source = Quoted(path);
  if (const std::string fault = FindSyntaxFault(text.view()); !fault.empty())
    throw CLI::ValidationError(absl::StrCat(source, ", ", fault));
  std::vector<std::string> seen;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(text)) {
    const std::string name = absl::StrReplaceAll(item.fullname(), {{"_", "-"}});
    if (name == "config-version") {
      if (item.inputs.size() != 1 || item.inputs[0] != kConfigVersion)
        throw CLI::ValidationError(absl::StrCat(source, ": this release reads config-version ",
                                                kConfigVersion, ", not ",
                                                Quoted(absl::StrJoin(item.inputs, ", "))));
      continue;
    }
    if (!item.parents.empty())
      throw CLI::ValidationError(absl::StrCat(source, ": settings are not in sections, such as ",
                                              Quoted(item.parents[0])));
    CLI::Option* option = app.get_option_no_throw("--" + name);
    if (!IsSetting(option))
      throw CLI::ValidationError(absl::StrCat(source, ": unknown setting ", Quoted(name)));
    if (std::ranges::count(seen, name) > 0)
      throw CLI::ValidationError(absl::StrCat(source, ": ", name, " is set twice"));
    seen.push_back(name);
    std::vector<std::string> values = item.inputs;
    if (option->get_items_expected_max() > 1)
      std::erase_if(values,
                    [](const std::string& v) { return v.empty() || v == "{}" || v == "%%"; });
    Offer(*option, values, source);
  }
}

// Returns what is wrong, if anything.
std::string_view Check(const DaemonConfig& config, const Consent& consent) {
  const AuthSettings& auth = config.auth;
  if (auth.certificate_file.empty() != auth.key_file.empty())
    return "--tls-cert and --tls-key go together";
  if (!auth.client_ca_file.empty() && !auth.uses_tls())
    return "--tls-client-ca needs --tls-cert and --tls-key";
  if (!auth.administrators.empty() && !auth.authenticates())
    return "--admin needs --token-file or --tls-client-ca; without them everyone is an "
           "administrator";
  const ValkeySettings& shared = config.shared_cache;
  if (!shared.ca_file.empty() && !shared.url.tls)
    return "--shared-cache-ca needs a --shared-cache that starts with valkeys://";
  if (!shared.password_file.empty() && (shared.url.host.empty() || !shared.url.password.empty()))
    return "--shared-cache-password-file needs a --shared-cache without a password";
  if (!host::IsLoopback(config.listen) ||
      (!config.status.empty() && !host::IsLoopback(config.status))) {
    if (!auth.authenticates() && !consent.unauthenticated)
      return "--listen or --status is beyond loopback, where strangers could use the daemon. Add "
             "--token-file or --tls-client-ca, or else --allow-unauthenticated";
    if (auth.authenticates() && !auth.uses_tls() && !consent.plaintext)
      return "tokens would cross the network unencrypted. Add --tls-cert and --tls-key, or else "
             "--allow-plaintext";
  }
  if (!config.metrics.empty() && !host::IsLoopback(config.metrics) && !consent.public_metrics &&
      !consent.unauthenticated)
    return "--metrics is beyond loopback, and needs no credentials. Add --public-metrics";
  return "";
}

}  // namespace

std::variant<DaemonConfig, int> ReadConfig(int argc, char** argv) {
  DaemonConfig config;
  Consent consent;
  std::string& file = config.config_file;
  CLI::App app("Quantizes and compiles models for NXP's Neutron NPU, as a gRPC service.",
               "nforged");
  app.footer(
      "Each setting is also a variable, such as NFORGED_CACHE_DIR, and a key of the config file.");
  app.set_version_flag("--version", FullVersion());
  app.add_option("--config", file, "Read settings from this TOML file")
      ->type_name("FILE")
      ->configurable(false);
  AddFlags(app, config, consent);
  host::ExpandHomeInPaths(app);
  try {
    app.parse(argc, argv);
    host::RefuseSwallowedFlags(app, std::span(argv, argc));
    ApplyEnvironment(app);
    if (!file.empty()) ApplyFile(app, file);
    // As from a variable that is not set. It must not switch authentication off.
    for (const char* flag : {"--token-file", "--tls-client-ca"}) {
      if (const CLI::Option* option = app.get_option(flag);
          option->count() > 0 && option->as<std::string>().empty())
        throw CLI::ValidationError(flag, "the path is empty");
    }
    config.listen = host::WithHost(config.listen);
    config.metrics = host::WithHost(config.metrics);
    config.status = host::WithHost(config.status);
    config.health = host::WithHost(config.health);
    WorkerLimits& workers = config.worker_limits;
    if (workers.memory_bytes < 0)
      workers.memory_bytes = (int64_t{1} << 30) + 2 * config.service.max_bytes_in_flight;
    // So that a model which would outlast every job is found out, and not only given up.
    workers.seconds = std::min(workers.seconds, 0.9 * config.service.max_job_seconds);
    if (const std::string_view fault = Check(config, consent); !fault.empty())
      throw CLI::ValidationError(std::string(fault));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  return config;
}

}  // namespace nforge::server
