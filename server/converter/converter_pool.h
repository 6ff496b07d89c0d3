#ifndef NFORGE_SERVER_CONVERTER_CONVERTER_POOL_H_
#define NFORGE_SERVER_CONVERTER_CONVERTER_POOL_H_

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "neutron/v1/compile_service.pb.h"
#include "server/cache/cache.h"
#include "server/converter/converter.h"
#include "server/pool/fair_pool.h"

namespace nforge {

// Runs conversions on threads of their own, behind the cache. Only a verified success is cached,
// and a model that is already being converted is not converted again.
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
    // Only when done.
    absl::StatusOr<std::vector<Conversion>> Results() const;

   private:
    friend class ConverterPool;
    std::vector<std::shared_ptr<Run>> runs_;
  };

  ConverterPool(int threads, const ProcessLimits& limits, Cache& cache, Observer& observer)
      : limits_(limits),
        cache_(cache),
        observer_(observer),
        pool_("converter", threads, observer) {}

  Batch Convert(const Order& order, std::span<const SharedBytes> models);

  FairPool::Load load() const { return pool_.load(); }

 private:
  std::shared_ptr<Run> Start(const Order& order, const SharedBytes& model);
  void Execute(const Order& order, const std::string& name, const std::weak_ptr<Run>& run);

  const ProcessLimits limits_;
  Cache& cache_;
  Observer& observer_;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Run>> runs_;
  // Last, since its threads use the rest.
  FairPool pool_;
};

}  // namespace nforge

#endif  // NFORGE_SERVER_CONVERTER_CONVERTER_POOL_H_
