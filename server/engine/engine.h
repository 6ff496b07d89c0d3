#ifndef NFORGE_SERVER_ENGINE_ENGINE_H_
#define NFORGE_SERVER_ENGINE_ENGINE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/result.h"
#include "neutron/v1/graph.pb.h"
#include "neutron/v1/options.pb.h"
#include "server/cache/disk_cache.h"

namespace nforge {

struct Job {
  std::shared_ptr<const neutron::v1::Graph> graph;
  neutron::v1::CompileOptions options;
  // Set by Engine::Lookup.
  std::string key;
};

// Told of what an engine does, from any thread.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;
  virtual void OnCacheHit() {}
  virtual void OnCacheMiss() {}
  // The request goes on without the cache.
  virtual void OnCacheError(const absl::Status& /*error*/) {}
  virtual void OnCompilation(double /*seconds*/) {}
};

// The compiler behind its cache. The daemon and `nforge --local` both run this, so they give the
// same bytes. It is safe to share between threads.
class Engine {
 public:
  Engine(std::optional<DiskCache> cache, EngineObserver& observer)
      : cache_(std::move(cache)), observer_(observer) {}

  // The two halves of a request, apart so that a hit need not wait behind a compile.
  absl::StatusOr<std::optional<CompileResult>> Lookup(Job& job) const;
  absl::StatusOr<CompileResult> CompileAndStore(const Job& job) const;

  absl::StatusOr<CompileResult> Run(Job job) const;

 private:
  std::optional<DiskCache> cache_;
  EngineObserver& observer_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_ENGINE_ENGINE_H_
