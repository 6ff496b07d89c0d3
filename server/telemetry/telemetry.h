#ifndef NFORGE_SERVER_TELEMETRY_TELEMETRY_H_
#define NFORGE_SERVER_TELEMETRY_TELEMETRY_H_

#include <memory>
#include <string>
#include <string_view>

#include "server/engine/engine.h"

namespace nforge {

// The daemon's metrics and its log of requests. docs/daemon.md lists the metrics.
class Telemetry : public EngineObserver {
 public:
  Telemetry();
  ~Telemetry() override;

  // Serves /metrics, and returns the port.
  absl::StatusOr<int> Expose(const std::string& address);

  void OnCacheHit() override;
  void OnCacheMiss() override;
  void OnCacheError(const absl::Status& error) override;
  void OnCompilation(double seconds) override;
  void OnRequestDone(std::string_view peer, const absl::StatusOr<CompileResult>& result,
                     double seconds);

 private:
  struct Metrics;
  std::unique_ptr<Metrics> metrics_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_TELEMETRY_TELEMETRY_H_
