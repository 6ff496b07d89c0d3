#ifndef NFORGE_SERVER_TELEMETRY_TELEMETRY_H_
#define NFORGE_SERVER_TELEMETRY_TELEMETRY_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "host/observer/observer.h"

namespace nforge::server {

// The daemon's metrics. docs/daemon.md lists them.
class Telemetry : public host::Observer {
 public:
  Telemetry();
  ~Telemetry() override;

  // In Prometheus's text format, for one thread at a time.
  std::string Text();

  void OnCacheHit(std::string_view tenant) override;
  void OnCacheMiss(std::string_view tenant) override;
  void OnCacheLookup(std::string_view kind, std::string_view found_in) override;
  void OnCacheError(const absl::Status& error) override;
  void OnEviction(std::string_view tier) override;
  void OnSharedCacheState(bool is_up) override;
  void OnSharedCacheError(std::string_view reason, std::string_view detail) override;
  void OnSharedCacheRoundTrip(double seconds) override;
  void OnLease(std::string_view outcome) override;
  void OnStage(std::string_view stage, double seconds) override;
  void OnPass(std::string_view pass, double seconds) override;
  void OnCompilation() override;
  void OnConverterRun(std::string_view outcome, double seconds) override;
  void OnWorkerEnd(std::string_view reason, std::string_view detail) override;
  void OnTaskError(std::string_view pool, const absl::Status& error) override;
  void OnQueueWait(std::string_view pool, double seconds) override;
  void OnMerge(std::string_view kind) override;
  void OnRefusal(std::string_view reason) override;
  void OnUsage(std::string_view tenant, host::Usage kind, double amount) override;

  uint64_t hits() const;
  uint64_t misses() const;

  void OnRequestDone(std::string_view rpc, absl::StatusCode code, double seconds);
  void SetCacheBytes(std::string_view tier, int64_t bytes, int64_t limit);
  void SetPoolLoad(std::string_view pool, int running, int waiting, int threads);
  void SetInFlight(std::string_view resource, int64_t used, int64_t limit);
  void SetMemory(std::string_view process, uint64_t bytes);
  void SetSandbox(std::string_view mechanism, bool is_on);
  void SetVersion(std::string_view component, std::string_view version);

 private:
  struct Metrics;
  std::unique_ptr<Metrics> metrics_;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_TELEMETRY_TELEMETRY_H_
