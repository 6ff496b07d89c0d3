#ifndef NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_

#include <functional>
#include <memory>

#include "client/library/compiler.h"
#include "host/engine/engine.h"

namespace nforge {

using host::CacheSettings;
using host::EngineSettings;
using host::ProcessLimits;

struct LocalSettings {
  // A daemon may use the same cache folder.
  EngineSettings engine = {.cache = {.memory_bytes = 0}};
  // A cache that fails does not fail the compile.
  std::function<void(const absl::Status&)> on_cache_error;
  // Asked often. A compile ends with its error, and takes its converters with it.
  std::function<absl::Status()> check = absl::OkStatus;
  // For each compile. 0 is none.
  double timeout_seconds = 0;
};

absl::StatusOr<std::unique_ptr<Compiler>> MakeLocalCompiler(LocalSettings settings = {});

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_
