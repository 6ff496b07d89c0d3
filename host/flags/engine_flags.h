#ifndef NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_
#define NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_

#include <CLI/CLI.hpp>
#include <span>
#include <string>

#include "host/engine/engine.h"

namespace nforge::host {

// Turns a size with a unit, such as 512KiB or 7.5MiB, into bytes.
CLI::Validator AsBytes();

// A size in bytes, or with a unit.
template <typename Integer>
CLI::Option* AddSize(CLI::App& app, const std::string& flag, Integer& bytes,
                     const std::string& help) {
  return app.add_option(flag, bytes, help)
      ->transform(AsBytes())
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 58).description(""))
      ->type_name("SIZE");
}

// A shell leaves the ~ in --flag=~/path, in a variable and in a config file. This makes each option
// of the type FILE, DIR or PATH expand it, in subcommands too.
void ExpandHomeInPaths(CLI::App& app);

// After parsing. CLI11 takes the flag after --out=$UNSET for its value, and this throws a
// ParseError then. Without the =, the next word is the value whatever it looks like.
void RefuseSwallowedFlags(const CLI::App& app, std::span<char* const> words);

// The flags that nforged and `nforge --local` share.
void AddCacheFlags(CLI::App& app, CacheSettings& settings);
void AddThreadsFlag(CLI::App& app, int& threads);
void AddPassFlags(CLI::App& app, EngineSettings& settings);
void AddConverterFlags(CLI::App& app, EngineSettings& settings);

// The cores that this process may use, within a container's quota.
int UsableCores();

}  // namespace nforge::host

#endif  // NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_
