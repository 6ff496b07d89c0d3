#ifndef NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_
#define NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_

#include <CLI/CLI.hpp>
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

// After parsing. Where a value is missing, as in --out=$UNSET, CLI11 takes the next flag for it.
// This throws a ParseError instead.
void RefuseFlagsAsValues(const CLI::App& app);

// The flags that nforged and `nforge --local` share.
void AddCacheFlags(CLI::App& app, CacheSettings& settings);
void AddPassFlags(CLI::App& app, EngineSettings& settings);
void AddConverterFlags(CLI::App& app, EngineSettings& settings);

// The cores that this process may use, within a container's quota.
int UsableCores();

}  // namespace nforge::host

#endif  // NFORGE_HOST_FLAGS_ENGINE_FLAGS_H_
