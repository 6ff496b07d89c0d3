#include "server/telemetry/telemetry.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nforge {

struct Telemetry::Metrics {
  prometheus::Family<prometheus::Counter>& Counters(const std::string& name,
                                                    const std::string& help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  prometheus::Histogram& Seconds(const std::string& name, const std::string& help) const {
    const prometheus::Histogram::BucketBoundaries buckets = {
        0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry).Add({}, buckets);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& requests =
      Counters("nforge_requests_total", "Finished requests, by gRPC status code.");
  prometheus::Counter& hits =
      Counters("nforge_cache_hits_total", "Requests answered from the cache.").Add({});
  prometheus::Counter& misses =
      Counters("nforge_cache_misses_total", "Lookups that found no usable entry.").Add({});
  prometheus::Counter& errors =
      Counters("nforge_cache_errors_total", "Damaged entries, and failed reads and writes.")
          .Add({});
  prometheus::Counter& compilations =
      Counters("nforge_compilations_total", "Graphs compiled to a result.").Add({});
  prometheus::Histogram& compile_seconds =
      Seconds("nforge_compile_seconds", "Time in the compiler.");
  prometheus::Histogram& request_seconds =
      Seconds("nforge_request_seconds", "Time from a request's start to its result.");
  std::unique_ptr<prometheus::Exposer> exposer;
};

Telemetry::Telemetry() : metrics_(std::make_unique<Metrics>()) {
  metrics_->requests.Add({{"code", "OK"}});
}
Telemetry::~Telemetry() = default;

absl::StatusOr<int> Telemetry::Expose(const std::string& address) {
  try {
    metrics_->exposer = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat("cannot serve metrics on ", Quoted(address),
                                               ": the address is invalid or in use"));
  }
  metrics_->exposer->RegisterCollectable(metrics_->registry);
  return metrics_->exposer->GetListeningPorts().front();
}

void Telemetry::OnCacheHit() { metrics_->hits.Increment(); }
void Telemetry::OnCacheMiss() { metrics_->misses.Increment(); }

void Telemetry::OnCacheError(const absl::Status& error) {
  metrics_->errors.Increment();
  spdlog::warn("cache: {}", error.message());
}

void Telemetry::OnCompilation(double seconds) {
  metrics_->compilations.Increment();
  metrics_->compile_seconds.Observe(seconds);
}

void Telemetry::OnRequestDone(std::string_view peer, const absl::StatusOr<CompileResult>& result,
                              double seconds) {
  const std::string code = absl::StatusCodeToString(result.status().code());
  metrics_->requests.Add({{"code", code}}).Increment();
  metrics_->request_seconds.Observe(seconds);
  if (result.ok()) {
    spdlog::info(
        "request peer={} code=OK ms={:.1f} cache={} key={} graph={} partitions={} fallbacks={}",
        peer, seconds * 1000, result->cache_hit ? "hit" : "miss", result->cache_key,
        Quoted(result->report.graph_name()), result->report.partitions_size(),
        result->report.fallbacks_size());
  } else {
    spdlog::log(absl::IsInternal(result.status()) ? spdlog::level::err : spdlog::level::info,
                "request peer={} code={} ms={:.1f} error={}", peer, code, seconds * 1000,
                Quoted(result.status().message()));
  }
}

}  // namespace nforge
