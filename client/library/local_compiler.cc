#include "client/library/local_compiler.h"

#include <utility>

#include "core/base/status_macros.h"
#include "core/import/graph_file.h"
#include "server/engine/engine.h"

namespace nforge {
namespace {

class LocalCompiler final : public Compiler, private EngineObserver {
 public:
  LocalCompiler(std::optional<DiskCache> cache, LocalSettings settings)
      : settings_(std::move(settings)), engine_(std::move(cache), *this) {}

  absl::StatusOr<CompileResult> Compile(std::string_view file,
                                        const neutron::v1::CompileOptions& options) override {
    NFORGE_ASSIGN_OR_RETURN(auto graph, ParseGraphFile(file));
    return engine_.Run({std::move(graph), options});
  }

 private:
  void OnCacheError(const absl::Status& error) override {
    if (settings_.on_cache_error) settings_.on_cache_error(error);
  }

  const LocalSettings settings_;
  const Engine engine_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Compiler>> MakeLocalCompiler(LocalSettings settings) {
  std::optional<DiskCache> cache;
  if (!settings.cache_dir.empty()) {
    NFORGE_ASSIGN_OR_RETURN(cache, DiskCache::Open(settings.cache_dir));
  }
  return std::make_unique<LocalCompiler>(std::move(cache), std::move(settings));
}

}  // namespace nforge
