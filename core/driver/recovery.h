#ifndef NFORGE_CORE_DRIVER_RECOVERY_H_
#define NFORGE_CORE_DRIVER_RECOVERY_H_

#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "core/driver/plan.h"

namespace nforge::core {

// The conversions of one compile, and the models that still need one.
class ConversionLedger {
 public:
  // Null if it is not known yet. The model is then among the next ones wanted.
  const Conversion* Find(const SharedBytes& model);

  const Compilation::ModelsToConvert& wanted() const { return wanted_; }
  // One for each wanted model.
  void Record(std::vector<Conversion> conversions);

  // The runs so far, with a time-out counted as several.
  int effort() const { return effort_; }

 private:
  absl::node_hash_map<std::string, std::optional<Conversion>> by_digest_;
  Compilation::ModelsToConvert wanted_;
  std::vector<std::optional<Conversion>*> slots_;
  int effort_ = 0;
};

// Finds the nodes to blame for partitions that did not convert. What the converter left on the CPU
// is read from its output. Otherwise a partition is halved, and each failing half again.
class Recovery {
 public:
  // Converter runs for halving. After those, whatever is still suspect is blamed whole.
  static constexpr int kMaxEffort = 64;

  Recovery(const VerifiedGraph& graph, const neutron::v1::CompileOptions& options,
           ConversionLedger& ledger)
      : graph_(graph),
        options_(options),
        ledger_(ledger),
        effort_limit_(ledger.effort() + kMaxEffort) {}

  void Suspect(const Plan& plan, int partition, const Conversion& failed);

  // Goes as far as the known conversions allow. It has finished if the ledger wants no more.
  absl::Status Search(Pipeline& pipeline);

  const std::vector<Violation>& blamed() const { return blamed_; }

 private:
  // Clusters in the graph's order, each as its nodes.
  using Clusters = std::vector<std::vector<NodeId>>;

  struct Group {
    Clusters clusters;
    std::string evidence;
    // Its halves are being converted.
    bool is_split = false;
  };

  bool BlameLeftovers(const Plan& plan, int partition, const Conversion& failed,
                      const Clusters& clusters);
  void Blame(std::span<const NodeId> nodes, const std::string& evidence);
  // Null if these clusters convert on their own, or if that is not known yet.
  absl::StatusOr<const Conversion*> FindFailure(const Clusters& clusters, Pipeline& pipeline,
                                                bool& known);

  const VerifiedGraph& graph_;
  const neutron::v1::CompileOptions& options_;
  ConversionLedger& ledger_;
  const int effort_limit_;
  std::vector<Group> suspects_;
  std::vector<Violation> blamed_;
};

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_RECOVERY_H_
