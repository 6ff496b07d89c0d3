#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/version.h"
#include "server/daemon.h"

namespace {

std::string DefaultCacheDir() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != '\0')
    return std::string(cache) + "/nforged";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::string(home) + "/.cache/nforged" : "nforged-cache";
}

int Main(int argc, char** argv) {
  nforge::DaemonConfig config;
  config.cache_dir = DefaultCacheDir();
  config.workers = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  std::string log_level = "info";

  CLI::App app("Compiles quantized PyTorch graphs for NXP's Neutron NPU, as a gRPC service.",
               "nforged");
  app.set_version_flag("--version",
                       std::string(nforge::kVersion) + "+" + std::string(nforge::BuildId()));
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", config.listen, "Address for gRPC: HOST:PORT or unix:PATH")
      ->type_name("ADDR");
  app.add_option("--metrics", config.metrics, "Address for Prometheus's /metrics; empty for none")
      ->type_name("ADDR");
  app.add_option("--cache-dir", config.cache_dir, "Folder for cached results")->type_name("DIR");
  app.add_option("--workers", config.workers, "Graphs compiled at once")
      ->check(CLI::Range(1, 1024));
  app.add_option("--max-queue", config.max_queue, "Requests that may wait for a worker")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--log-level", log_level, "Least level that is logged")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  spdlog::set_default_logger(spdlog::stderr_logger_mt("nforged"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(log_level));
  const absl::Status status = nforge::RunDaemon(config);
  if (!status.ok()) spdlog::error("{}", status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  return Main(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "nforged: %s\n", error.what());
  return 1;
}
