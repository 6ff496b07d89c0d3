#include "server/telemetry/telemetry.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <atomic>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "host/lock/mutex.h"
#include "server/telemetry/log.h"

namespace nforge::server {
namespace {

using Counters = prometheus::Family<prometheus::Counter>;
using Gauges = prometheus::Family<prometheus::Gauge>;
using Histograms = prometheus::Family<prometheus::Histogram>;

prometheus::Labels Label(const char* name, std::string_view value) {
  return {{name, std::string(value)}};
}

void Observe(Histograms& family, const prometheus::Labels& labels, double seconds) {
  static const auto* const buckets = new prometheus::Histogram::BucketBoundaries{
      0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
      0.5,    1,     2.5,    10,    30,   60,    150,  300, 1200};
  family.Add(labels, *buckets).Observe(seconds);
}

}  // namespace

struct Telemetry::Metrics {
  Counters& Counter(const std::string& name, const std::string& help) const {
    return prometheus::BuildCounter()
        .Name("nforge_" + name + "_total")
        .Help(help)
        .Register(*registry);
  }
  Gauges& Gauge(const std::string& name, const std::string& help) const {
    return prometheus::BuildGauge().Name("nforge_" + name).Help(help).Register(*registry);
  }
  Histograms& Seconds(const std::string& name, const std::string& help) const {
    return prometheus::BuildHistogram()
        .Name("nforge_" + name + "_seconds")
        .Help(help)
        .Register(*registry);
  }

  // A daemon without credentials has as many tenants as its clients care to name.
  prometheus::Labels LabelOf(std::string_view tenant) {
    constexpr size_t kMaxTenants = 256;
    const Lock lock(mutex);
    if (!tenant.empty() && tenants.size() < kMaxTenants) tenants.emplace(tenant);
    return Label("tenant", tenants.contains(tenant) ? tenant : "(others)");
  }

  Mutex mutex;
  absl::flat_hash_set<std::string> tenants ABSL_GUARDED_BY(mutex);
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Counters& requests = Counter("requests", "Finished calls, by RPC and status code.");
  Counters& refusals = Counter("refusals", "Calls turned away, by reason.");
  Counters& merges = Counter("merged", "Requests and conversions that joined an identical one.");
  Counters& lookups =
      Counter("cache_lookups", "Lookups, by kind of entry and the tier that had it.");
  Counters& evictions = Counter("cache_evictions", "Entries removed to make room.");
  Counters& converter_runs = Counter("converter_runs", "Runs of NXP's converter, by outcome.");
  Counters& shared_errors =
      Counter("shared_cache_errors", "Failed uses of the shared cache, by reason.");
  Counters& leases =
      Counter("leases", "Leases on work, taken here or awaited from another replica.");
  Counters& worker_ends = Counter("worker_ends", "Worker processes that ended, by reason.");
  Counters& pass_seconds = Counter("pass_seconds", "Time in each of the compiler's passes.");
  Counters& tenant_cpu = Counter("tenant_cpu_seconds", "CPU time of the workers, by tenant.");
  Counters& tenant_converter =
      Counter("tenant_converter_seconds", "Time in NXP's converter, by tenant.");
  Counters& tenant_bytes =
      Counter("tenant_bytes", "Bytes uploaded, returned and cached, by tenant.");
  Counters& tenant_hits =
      Counter("tenant_cache_hits", "Requests answered from the cache, by tenant.");
  Counters& tenant_misses =
      Counter("tenant_cache_misses", "Requests that found no result, by tenant.");
  prometheus::Counter& hits = Counter("cache_hits", "Requests answered from the cache.").Add({});
  prometheus::Counter& misses =
      Counter("cache_misses", "Requests that found no result in the cache.").Add({});
  prometheus::Counter& damaged =
      Counter("cache_damaged", "Damaged entries that were found and removed.").Add({});
  prometheus::Counter& errors =
      Counter("cache_errors", "Damaged entries, and failed reads and writes.").Add({});
  prometheus::Counter& compilations =
      Counter("compilations", "Models compiled to a result.").Add({});
  prometheus::Counter& dropped_lines =
      Counter("log_lines_dropped", "Lines that the log's reader did not take.").Add({});
  prometheus::Counter& uploaded =
      Counter("uploaded_bytes", "Bytes of blobs, as they were sent.").Add({});
  Histograms& request_seconds = Seconds("request", "Time from a call's start to its outcome.");
  Histograms& wait_seconds = Seconds("queue_wait", "Time until a thread of a pool was free.");
  Histograms& stage_seconds = Seconds("stage", "Time in each stage of a compile.");
  Histograms& converter_seconds = Seconds("converter", "Time of one run of NXP's converter.");
  Histograms& shared_seconds = Seconds("shared_cache", "Time of a round trip to the shared cache.");
  Gauges& shared_up = Gauge("shared_cache_up", "Whether the shared cache answers in time.");
  Gauges& cache_bytes = Gauge("cache_bytes", "Size of a cache tier.");
  Gauges& cache_limit = Gauge("cache_limit_bytes", "Limit of a cache tier.");
  Gauges& threads = Gauge("pool_threads", "Threads of a pool.");
  Gauges& running = Gauge("pool_running", "Busy threads of a pool.");
  Gauges& waiting = Gauge("pool_waiting", "Tasks that wait for a pool.");
  Gauges& in_flight = Gauge("in_flight", "Requests, jobs in the queue, and bytes that are held.");
  Gauges& in_flight_limit = Gauge("in_flight_limit", "Their limits.");
  Gauges& memory = Gauge("memory_bytes", "Memory of the daemon, and of all its workers.");
  Gauges& sandbox = Gauge("sandbox", "Whether a mechanism confines workers and converters.");
  Gauges& versions = Gauge("version_info", "The compiler's and each converter's version.");
  std::atomic<bool> shared_was_up = false;
  std::atomic<Clock::time_point> shared_quiet_until = Clock::time_point::min();
};

// A series that starts at 0 shows its first increase.
Telemetry::Telemetry() : metrics_(std::make_unique<Metrics>()) {
  for (const char* rpc : {"Compile", "CompileStream"}) {
    for (const char* code : {"OK", "INTERNAL"})
      metrics_->requests.Add({{"rpc", rpc}, {"code", code}});
  }
  for (const char* kind : {"request", "conversion"}) metrics_->merges.Add(Label("kind", kind));
  for (const char* kind : {"result", "quantized", "conversion", "blob", "job"}) {
    for (const char* tier : {"memory", "disk", "shared", "none"})
      metrics_->lookups.Add({{"kind", kind}, {"found_in", tier}});
  }
  for (const char* tier : {"memory", "disk"}) metrics_->evictions.Add(Label("tier", tier));
  for (const char* reason :
       {"queue", "requests", "bytes", "too_large", "credentials", "stopping", "quarantined"})
    metrics_->refusals.Add(Label("reason", reason));
  for (const char* outcome : {"converted", "partial", "rejected", "crashed", "timed_out",
                              "over_memory", "over_output", "bad_output", "cancelled", "error"})
    metrics_->converter_runs.Add(Label("outcome", outcome));
  for (const char* reason : {"unreachable", "slow", "full", "refused", "backlog", "too_large"})
    metrics_->shared_errors.Add(Label("reason", reason));
  for (const char* reason :
       {"crashed", "killed", "over_memory", "timed_out", "deadline", "cancelled", "idle"})
    metrics_->worker_ends.Add(Label("reason", reason));
  for (const char* outcome : {"taken", "awaited"}) metrics_->leases.Add(Label("outcome", outcome));
}

Telemetry::~Telemetry() = default;

std::string Telemetry::Text() {
  metrics_->dropped_lines.Increment(static_cast<double>(DroppedLogLines()) -
                                    metrics_->dropped_lines.Value());
  return prometheus::TextSerializer().Serialize(metrics_->registry->Collect());
}

void Telemetry::OnCacheHit(std::string_view tenant) {
  metrics_->hits.Increment();
  metrics_->tenant_hits.Add(metrics_->LabelOf(tenant)).Increment();
}

void Telemetry::OnCacheMiss(std::string_view tenant) {
  metrics_->misses.Increment();
  metrics_->tenant_misses.Add(metrics_->LabelOf(tenant)).Increment();
}

void Telemetry::OnCacheLookup(std::string_view kind, std::string_view found_in) {
  metrics_->lookups.Add({{"kind", std::string(kind)}, {"found_in", std::string(found_in)}})
      .Increment();
}

void Telemetry::OnCacheError(const absl::Status& error) {
  metrics_->errors.Increment();
  if (absl::IsDataLoss(error)) metrics_->damaged.Increment();
  LogLine(LogLevel::kWarning, "cache_error").Text("error", error.message());
}

void Telemetry::OnEviction(std::string_view tier) {
  metrics_->evictions.Add(Label("tier", tier)).Increment();
}

void Telemetry::OnSharedCacheState(bool is_up) {
  metrics_->shared_up.Add({}).Set(is_up ? 1 : 0);
  if (metrics_->shared_was_up.exchange(is_up) != is_up)
    LogLine(is_up ? LogLevel::kInfo : LogLevel::kWarning, "shared_cache")
        .Text("state", is_up ? "up" : "down");
}

void Telemetry::OnSharedCacheError(std::string_view reason, std::string_view detail) {
  metrics_->shared_errors.Add(Label("reason", reason)).Increment();
  // An outage fails every call in the same way.
  if (Clock::now() < metrics_->shared_quiet_until.load()) return;
  metrics_->shared_quiet_until = Clock::now() + std::chrono::seconds(10);
  LogLine(LogLevel::kWarning, "shared_cache_error").Text("reason", reason).Text("error", detail);
}

void Telemetry::OnSharedCacheRoundTrip(double seconds) {
  Observe(metrics_->shared_seconds, {}, seconds);
}

void Telemetry::OnLease(std::string_view outcome) {
  metrics_->leases.Add(Label("outcome", outcome)).Increment();
}

void Telemetry::OnStage(std::string_view stage, double seconds) {
  Observe(metrics_->stage_seconds, Label("stage", stage), seconds);
}

void Telemetry::OnPass(std::string_view pass, double seconds) {
  metrics_->pass_seconds.Add(Label("pass", pass)).Increment(seconds);
}

void Telemetry::OnCompilation() { metrics_->compilations.Increment(); }

void Telemetry::OnConverterRun(std::string_view outcome, double seconds) {
  metrics_->converter_runs.Add(Label("outcome", outcome)).Increment();
  Observe(metrics_->converter_seconds, {}, seconds);
  const bool is_fine = outcome == "converted" || outcome == "cancelled";
  LogLine(is_fine ? LogLevel::kDebug : LogLevel::kWarning, "converter_run")
      .Text("outcome", outcome)
      .Number("seconds", seconds);
}

void Telemetry::OnWorkerEnd(std::string_view reason, std::string_view detail) {
  metrics_->worker_ends.Add(Label("reason", reason)).Increment();
  LogLine(reason == "cancelled" ? LogLevel::kDebug : LogLevel::kWarning, "worker_ended")
      .Text("reason", reason)
      .Text("detail", detail);
}

void Telemetry::OnTaskError(std::string_view pool, const absl::Status& error) {
  LogLine(LogLevel::kError, "task_failed").Text("pool", pool).Text("error", error.message());
}

void Telemetry::OnQueueWait(std::string_view pool, double seconds) {
  Observe(metrics_->wait_seconds, Label("pool", pool), seconds);
}

void Telemetry::OnMerge(std::string_view kind) {
  metrics_->merges.Add(Label("kind", kind)).Increment();
}

void Telemetry::OnRefusal(std::string_view reason) {
  metrics_->refusals.Add(Label("reason", reason)).Increment();
}

void Telemetry::OnUsage(std::string_view tenant, host::Usage kind, double amount) {
  prometheus::Labels labels = metrics_->LabelOf(tenant);
  const auto add_bytes = [&](const char* which) {
    labels.emplace("kind", which);
    metrics_->tenant_bytes.Add(labels).Increment(amount);
  };
  switch (kind) {
    case host::Usage::kCpuSeconds:
      return metrics_->tenant_cpu.Add(labels).Increment(amount);
    case host::Usage::kConverterSeconds:
      return metrics_->tenant_converter.Add(labels).Increment(amount);
    case host::Usage::kUploadedBytes:
      metrics_->uploaded.Increment(amount);
      return add_bytes("uploaded");
    case host::Usage::kReturnedBytes:
      return add_bytes("returned");
    case host::Usage::kCachedBytes:
      return add_bytes("cached");
  }
}

uint64_t Telemetry::hits() const { return static_cast<uint64_t>(metrics_->hits.Value()); }
uint64_t Telemetry::misses() const { return static_cast<uint64_t>(metrics_->misses.Value()); }

void Telemetry::OnRequestDone(std::string_view rpc, absl::StatusCode code, double seconds) {
  metrics_->requests.Add({{"rpc", std::string(rpc)}, {"code", absl::StatusCodeToString(code)}})
      .Increment();
  Observe(metrics_->request_seconds, Label("rpc", rpc), seconds);
}

void Telemetry::SetCacheBytes(std::string_view tier, int64_t bytes, int64_t limit) {
  metrics_->cache_bytes.Add(Label("tier", tier)).Set(static_cast<double>(bytes));
  metrics_->cache_limit.Add(Label("tier", tier)).Set(static_cast<double>(limit));
}

void Telemetry::SetPoolLoad(std::string_view pool, int running, int waiting, int threads) {
  metrics_->threads.Add(Label("pool", pool)).Set(threads);
  metrics_->running.Add(Label("pool", pool)).Set(running);
  metrics_->waiting.Add(Label("pool", pool)).Set(waiting);
}

void Telemetry::SetInFlight(std::string_view resource, int64_t used, int64_t limit) {
  metrics_->in_flight.Add(Label("resource", resource)).Set(static_cast<double>(used));
  metrics_->in_flight_limit.Add(Label("resource", resource)).Set(static_cast<double>(limit));
}

void Telemetry::SetMemory(std::string_view process, uint64_t bytes) {
  metrics_->memory.Add(Label("process", process)).Set(static_cast<double>(bytes));
}

void Telemetry::SetSandbox(std::string_view mechanism, bool is_on) {
  metrics_->sandbox.Add(Label("mechanism", mechanism)).Set(is_on ? 1 : 0);
}

void Telemetry::SetVersion(std::string_view component, std::string_view version) {
  metrics_->versions.Add({{"component", std::string(component)}, {"version", std::string(version)}})
      .Set(1);
}

}  // namespace nforge::server
