#ifndef SERVER_WORKERS_WORKERS_H_
#define SERVER_WORKERS_WORKERS_H_

#include <atomic>

#include "host/engine/isolation.h"
#include "server/workers/model_facts.h"
#include "server/workers/quarantine.h"
#include "server/workers/worker_pool.h"

namespace nforge::server {

class Sandbox;

// What the daemon asks of its workers. It is safe to share between threads.
class Workers final : public host::Isolation {
 public:
  Workers(double quarantine_seconds, Workplace& workplace, Sandbox& sandbox,
          host::Observer& observer)
      : workplace_(workplace),
        sandbox_(sandbox),
        observer_(observer),
        quarantine_(quarantine_seconds, observer) {}

  // It gives the file its id. A small binary graph is parsed on this thread, and a .tflite or ONNX
  // file only hashed.
  absl::StatusOr<ModelFacts> Read(const std::string& tenant, host::ModelFile& file,
                                  core::ReadCost& cost, const Channel::Check& check);
  // report.html. `name` is for a graph that has none.
  absl::StatusOr<SharedBytes> WritePage(std::string_view tenant, host::ModelFile file,
                                        std::string_view name, const CompileResult& result,
                                        const Channel::Check& check);
  // An error if the same request has just ended a worker.
  absl::Status Admit(const host::Request& request);

  absl::StatusOr<core::Compilation::Step> Advance(
      host::Request& request, std::span<const std::vector<core::Conversion>> rounds,
      const core::PassHooks& hooks) override;
  host::ProcessLimits Confined(const host::Converter& converter,
                               host::ProcessLimits limits) const override;
  absl::Status CheckOutput(const SharedBytes& model, const host::ConverterSettings& settings,
                           const std::string& version, core::Conversion& conversion,
                           const Channel::Check& check) override;

 private:
  Workplace& workplace_;
  Sandbox& sandbox_;
  host::Observer& observer_;
  Quarantine quarantine_;
  std::atomic<uint64_t> files_ = 0;
};

}  // namespace nforge::server

#endif  // SERVER_WORKERS_WORKERS_H_
