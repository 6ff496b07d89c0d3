#ifndef NFORGE_HOST_CONVERTER_CONVERTER_POOL_H_
#define NFORGE_HOST_CONVERTER_CONVERTER_POOL_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "host/cache/cache.h"
#include "host/cache/claims.h"
#include "host/converter/converter.h"
#include "host/lock/mutex.h"
#include "host/pool/fair_pool.h"
#include "neutron/v1/compile_service.pb.h"

namespace nforge::host {

// Runs conversions on threads of their own, behind the cache. Only a verified success is cached,
// and a model that is already being converted is not converted again, here or on another replica.
class ConverterPool {
  class Run;

 public:
  struct Order {
    const Converter* converter = nullptr;
    ConverterSettings settings;
    std::string tenant;
    neutron::v1::JobOptions job;
  };

  // Conversions under way. A run is killed when the last batch that has it is gone.
  class Batch {
   public:
    // Calls it once, on any thread, and perhaps before returning.
    void WhenDone(std::function<void()> done) const;
    // For those of its runs that still wait, if they are less urgent.
    void Raise(int priority) const;
    // Only when done.
    absl::StatusOr<std::vector<core::Conversion>> Results() const;

   private:
    friend class ConverterPool;
    ConverterPool* pool_ = nullptr;
    std::vector<std::shared_ptr<Run>> runs_;
  };

  // `guard` may be null.
  ConverterPool(FairPool::Size size, const ProcessLimits& limits, ConverterGuard* guard,
                Cache& cache, Claims& claims, Observer& observer);

  Batch Convert(const Order& order, std::span<const SharedBytes> models);

  // Removes a model's conversion from the cache. `digest` is its SHA-256, in hexadecimal.
  absl::StatusOr<bool> Evict(const Order& order, std::string_view digest);
  FairPool::Load load() const { return pool_.load(); }

 private:
  struct Ticket {
    Order order;
    // In the cache.
    std::string name;
    std::weak_ptr<Run> run;
  };

  std::shared_ptr<Run> Start(const Order& order, const SharedBytes& model);
  void Post(const Ticket& ticket);
  void Raise(Run& run, int priority);
  void Enqueue(const Ticket& ticket, int priority);
  void Execute(const Ticket& ticket);
  absl::StatusOr<core::Conversion> RunConverter(const Ticket& ticket, const SharedBytes& model);
  absl::StatusOr<core::Conversion> ConvertAndCheck(const Ticket& ticket, const SharedBytes& model);
  void Conclude(const Ticket& ticket, absl::StatusOr<core::Conversion> result);
  void Resume(const Ticket& ticket);

  const ProcessLimits limits_;
  ConverterGuard* const guard_;
  Cache& cache_;
  Claims& claims_;
  Observer& observer_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Run>> runs_ ABSL_GUARDED_BY(mutex_);
  // Last, since its threads use the rest.
  FairPool pool_;
};

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_CONVERTER_POOL_H_
