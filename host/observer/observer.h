#ifndef NFORGE_HOST_OBSERVER_OBSERVER_H_
#define NFORGE_HOST_OBSERVER_OBSERVER_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "host/observer/clock.h"

namespace nforge::host {

enum class Usage : uint8_t {
  kCpuSeconds,
  kConverterSeconds,
  kUploadedBytes,
  kReturnedBytes,
  kCachedBytes,
};

// Told of what the engine and the server do, from any thread. But for a tenant's name, each text is
// one of a few fixed words, so it can be a metric's label.
class Observer {
 public:
  virtual ~Observer() = default;

  // For a request's result.
  virtual void OnCacheHit(std::string_view /*tenant*/) {}
  virtual void OnCacheMiss(std::string_view /*tenant*/) {}
  // For any kind of entry. `found_in` is "memory", "disk", "shared" or "none".
  virtual void OnCacheLookup(std::string_view /*kind*/, std::string_view /*found_in*/) {}
  // DATA_LOSS is a damaged entry. The request goes on without the cache.
  virtual void OnCacheError(const absl::Status& /*error*/) {}
  virtual void OnEviction(std::string_view /*tier*/) {}

  virtual void OnSharedCacheState(bool /*is_up*/) {}
  // `detail` is for the log, and is no fixed word.
  virtual void OnSharedCacheError(std::string_view /*reason*/, std::string_view /*detail*/) {}
  virtual void OnSharedCacheRoundTrip(double /*seconds*/) {}
  // The lease of a conversion or a quantization is "taken", or is another replica's and "awaited".
  virtual void OnLease(std::string_view /*outcome*/) {}

  virtual void OnStage(std::string_view /*stage*/, double /*seconds*/) {}
  virtual void OnPass(std::string_view /*pass*/, double /*seconds*/) {}
  virtual void OnCompilation() {}
  virtual void OnConverterRun(std::string_view /*outcome*/, double /*seconds*/) {}

  // A worker process has ended, for one of the reasons in docs/daemon.md. `detail` is for the log.
  virtual void OnWorkerEnd(std::string_view /*reason*/, std::string_view /*detail*/) {}
  // A pool's task threw, and did not end its request itself. That is left to its deadline.
  virtual void OnTaskError(std::string_view /*pool*/, const absl::Status& /*error*/) {}
  virtual void OnQueueWait(std::string_view /*pool*/, double /*seconds*/) {}
  // A "request" or a "conversion" joined an identical one.
  virtual void OnMerge(std::string_view /*kind*/) {}
  virtual void OnRefusal(std::string_view /*reason*/) {}
  virtual void OnUsage(std::string_view /*tenant*/, Usage /*kind*/, double /*amount*/) {}
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_OBSERVER_OBSERVER_H_
