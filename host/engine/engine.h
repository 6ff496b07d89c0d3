#ifndef NFORGE_HOST_ENGINE_ENGINE_H_
#define NFORGE_HOST_ENGINE_ENGINE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/frontend/model.h"
#include "host/cache/cache.h"
#include "host/converter/converter_pool.h"
#include "host/engine/isolation.h"
#include "host/engine/task.h"
#include "host/pool/cores.h"
#include "host/pool/ticker.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::host {

// Whose requests these are where nobody has to say.
inline constexpr std::string_view kDefaultTenant = "default";

struct EngineSettings {
  CacheSettings cache;
  std::vector<std::string> converters;
  int converter_jobs = 1;
  // Of the conversions that run at once.
  TenantLimit tenant_jobs;
  ProcessLimits converter_limits;
  // Check the program after every pass. It changes no result, and is in no key.
  bool verify_passes = false;
  // The most for one compile that runs samples. It changes no result.
  int sample_threads = 1;
  // What all compiles share, unless the above is more.
  int cores = 1;
  // Gets what each pass made, as text.
  std::function<void(std::string_view pass, std::string_view text)> dump_pass;
  // Null to compile in this process. It must outlive the engine.
  Isolation* isolation = nullptr;
};

// Tells the observer of each pass, and of each stage.
void ReportTimes(std::span<const core::PassTime> times, Observer& observer);

// The compiler and the converter behind their cache. The daemon and `nforge --local` both run this,
// so they give the same bytes. Its results have no origins. It is safe to share between threads.
class Engine {
 public:
  // ABORTED for a converter that does not work, and a file's error for the cache.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const EngineSettings& settings,
                                                        Observer& observer);

  // The part of Check that needs no model.
  static absl::Status CheckJob(const neutron::v1::JobOptions& job);
  // The request has no model and no key yet.
  absl::StatusOr<Request> Check(std::string tenant, bool is_file,
                                const neutron::v1::CompileOptions& options,
                                const neutron::v1::JobOptions& job) const;
  // `digests` are what DigestModel gives.
  static void SetKey(Request& request, neutron::v1::CacheKey digests);
  // False if only the manifest has a use for a request's key, which can then be computed beside the
  // compile.
  bool needs_key() const { return needs_key_; }
  std::optional<CompileResult> Lookup(const Request& request) const;
  // For a key that a request has had before. It counts no miss.
  std::optional<CompileResult> Lookup(std::string_view tenant, std::string_view key) const;
  // The same, for a caller that may not need to parse the report. It is a hit if `take_report`
  // accepts the serialized report.
  std::optional<std::vector<Artifact>> LookupArtifacts(
      std::string_view tenant, std::string_view key, Reach reach,
      absl::FunctionRef<bool(std::string_view)> take_report) const;

  // The task looks the result up once more, since another may have made it meanwhile.
  std::unique_ptr<Task> Start(Request request) const;

  // For a job whose result no client has collected. If the cache has no room, the result can be
  // found while the returned bytes are held.
  std::optional<SharedBytes> KeepJobResult(std::string_view tenant, const neutron::v1::Job& job,
                                           const CompileResult& result) const;
  // It fills in the rest of `job` from its id, if that is known.
  std::optional<CompileResult> FindJobResult(std::string_view tenant, neutron::v1::Job& job) const;

  // With the conversions that are in the result. It may wait for the disk and the shared tier.
  absl::StatusOr<bool> Evict(std::string_view tenant, std::string_view key) const;

  // All that does not depend on a daemon.
  neutron::v1::GetCapabilitiesResponse Capabilities() const;

  Cache& cache() const { return *cache_; }
  FairPool::Load converter_load() const { return pool_ ? pool_->load() : FairPool::Load(); }

 private:
  class CompileTask;

  Engine(const EngineSettings& settings, Observer& observer);

  absl::Status EvictConversions(std::string_view tenant, const CompileResult& result) const;

  Observer& observer_;
  Isolation* const isolation_;
  const bool needs_key_;
  // Those that are the same for every compile.
  const core::PassHooks hooks_;
  mutable Cores cores_;
  mutable Claims claims_;
  std::unique_ptr<Cache> cache_;
  std::vector<Converter> converters_;
  // Null without converters.
  std::unique_ptr<ConverterPool> pool_;
  std::optional<Ticker> claim_checks_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_ENGINE_ENGINE_H_
