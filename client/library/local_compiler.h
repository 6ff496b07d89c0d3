#ifndef NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_
#define NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_

#include <filesystem>
#include <functional>
#include <memory>

#include "client/library/compiler.h"

namespace nforge {

struct LocalSettings {
  // Empty for no cache. A daemon may use the same folder.
  std::filesystem::path cache_dir;
  // A cache that fails does not fail the compile.
  std::function<void(const absl::Status&)> on_cache_error;
};

absl::StatusOr<std::unique_ptr<Compiler>> MakeLocalCompiler(LocalSettings settings = {});

}  // namespace nforge

#endif  // NFORGE_CLIENT_LIBRARY_LOCAL_COMPILER_H_
