#include "server/engine/engine.h"

#include <chrono>
#include <utility>

#include "core/base/status_macros.h"
#include "core/cache_key.h"
#include "core/compiler.h"
#include "core/origins.h"

namespace nforge {

absl::StatusOr<std::optional<CompileResult>> Engine::Lookup(Job& job) const {
  if (!cache_) return std::nullopt;
  NFORGE_ASSIGN_OR_RETURN(job.key, ComputeCacheKey(*job.graph, job.options));
  absl::StatusOr<CompileResult> result = cache_->Load(job.key);
  if (!result.ok()) {
    if (!absl::IsNotFound(result.status())) observer_.OnCacheError(result.status());
    observer_.OnCacheMiss();
    return std::nullopt;
  }
  observer_.OnCacheHit();
  result->cache_key = job.key;
  result->cache_hit = true;
  AttachOrigins(*job.graph, result->report);
  return *std::move(result);
}

absl::StatusOr<CompileResult> Engine::CompileAndStore(const Job& job) const {
  const auto start = std::chrono::steady_clock::now();
  NFORGE_ASSIGN_OR_RETURN(CompileResult result, Compile(*job.graph, job.options));
  observer_.OnCompilation(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (cache_) {
    if (const absl::Status stored = cache_->Store(job.key, result); !stored.ok())
      observer_.OnCacheError(stored);
  }
  result.cache_key = job.key;
  AttachOrigins(*job.graph, result.report);
  return result;
}

absl::StatusOr<CompileResult> Engine::Run(Job job) const {
  NFORGE_ASSIGN_OR_RETURN(std::optional<CompileResult> cached, Lookup(job));
  if (cached) return *std::move(cached);
  return CompileAndStore(job);
}

}  // namespace nforge
