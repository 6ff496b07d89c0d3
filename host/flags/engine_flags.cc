#include "host/flags/engine_flags.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/text.h"

namespace nforge::host {

CLI::Validator AsBytes() {
  const auto convert = [](std::string& text) -> std::string {
    const size_t end = std::min(text.find_first_not_of("0123456789. "), text.size());
    std::string unit = "1" + text.substr(end);
    double number = 0, bytes_per_unit = 0;
    if (!absl::SimpleAtod(text.substr(0, end), &number) ||
        !CLI::AsSizeValue(/*kb_is_1000=*/false)(unit).empty() ||
        !absl::SimpleAtod(unit, &bytes_per_unit) || absl::StrContains(text, ','))
      return absl::StrCat(Quoted(text), " is not a size such as 4096, 512KiB or 7.5MiB");
    text = absl::StrFormat("%.0f", std::floor(number * bytes_per_unit));
    return "";
  };
  return {convert, ""};
}

void ExpandHomeInPaths(CLI::App& app) {
  const auto expand = [](const std::string& path) {
    if (path != "~" && !path.starts_with("~/")) return path;
    const char* home = std::getenv("HOME");
    if (home == nullptr || *home == '\0')
      throw CLI::ValidationError("the path starts with ~, and HOME is not set");
    return home + path.substr(1);
  };
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    if (type == "FILE" || type == "DIR" || type == "PATH") option->transform(expand);
  }
  for (CLI::App* command : app.get_subcommands(nullptr)) ExpandHomeInPaths(*command);
}

void RefuseSwallowedFlags(const CLI::App& app, std::span<char* const> words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string word = words[i - 1], next = words[i];
    if (!word.starts_with("--") || !word.ends_with('=') || !next.starts_with("--")) continue;
    const CLI::Option* option = app.get_option_no_throw(word.substr(0, word.size() - 1));
    if (option != nullptr && std::ranges::count(option->results(), next) > 0)
      throw CLI::ValidationError(option->get_name(),
                                 "its value is missing before " + next.substr(0, next.find('=')));
  }
  for (const CLI::App* command : app.get_subcommands()) RefuseSwallowedFlags(*command, words);
}

void AddCacheFlags(CLI::App& app, CacheSettings& settings) {
  app.add_option("--cache-dir", settings.folder, "Folder for cached results")->type_name("DIR");
  AddSize(app, "--cache-size", settings.disk_bytes, "Limit of that folder (default: 10GiB)");
}

void AddThreadsFlag(CLI::App& app, int& threads) {
  // More would mostly cost memory, since each thread holds a model's tensors.
  threads = std::min(UsableCores(), 16);
  app.add_option("--sample-threads", threads,
                 "Threads that run a model's samples (default: the cores, up to 16)")
      ->check(CLI::Range(1, 256).description(""))
      ->type_name("N");
}

void AddPassFlags(CLI::App& app, EngineSettings& settings) {
  settings.cores = UsableCores();
  AddThreadsFlag(app, settings.sample_threads);
  app.add_flag("--verify-passes", settings.verify_passes,
               "Check the compiler's program after every pass")
      ->envname("NFORGE_VERIFY_PASSES");
}

void AddConverterFlags(CLI::App& app, EngineSettings& settings) {
  app.add_option("--converter", settings.converters,
                 "NXP's converter, or a Python environment with its SDK; repeatable")
      ->type_name("PATH")
      ->allow_extra_args(false);
  settings.converter_jobs = std::min(UsableCores(), 4);
  app.add_option("--converter-jobs", settings.converter_jobs,
                 "Converters that run at once (default: the cores, up to 4)")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  ProcessLimits& limits = settings.converter_limits;
  app.add_option("--converter-timeout", limits.seconds, "Limit of one run (default: 300)")
      ->check(CLI::Range(0.01, 1e6).description(""))
      ->type_name("SECONDS");
  AddSize(app, "--converter-memory", limits.memory_bytes,
          "Limit of one run's memory (default: 8GiB)");
  AddSize(app, "--converter-output", limits.output_bytes,
          "Limit of one run's files (default: 2GiB)");
}

int UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  int64_t quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    cores = std::min(cores, (quota + period - 1) / period);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace nforge::host
