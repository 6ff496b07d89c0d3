#ifndef NFORGE_CORE_REPORT_DESCRIBE_H_
#define NFORGE_CORE_REPORT_DESCRIBE_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/backend/litert/generate_code.h"
#include "core/passes/partition/cpu_program.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// Each of these fills in its part of a report. None sets an origin, so that a cached report serves
// every graph that differs only in those.

// Partitions are added in order. It also adds their warnings, and their figures to the totals.
class PartitionDescriber {
 public:
  PartitionDescriber(const VerifiedGraph& graph, const FoldedConstants& constants,
                     const std::vector<Cluster>& clusters, const Target& target,
                     neutron::v1::Report& report)
      : graph_(graph),
        constants_(constants),
        clusters_(clusters),
        target_(target),
        report_(report),
        listed_in_(graph.size(), -1) {}

  void Add(const Partition& partition, const CompiledPartition& compiled,
           std::string_view file_name);

 private:
  std::vector<NodeId> ListNodes(const Partition& partition, neutron::v1::Partition& out);
  void DescribeLayers(const CompiledPartition& compiled, std::span<const NodeId> nodes,
                      neutron::v1::Partition& out);

  const VerifiedGraph& graph_;
  const FoldedConstants& constants_;
  const std::vector<Cluster>& clusters_;
  const Target& target_;
  neutron::v1::Report& report_;
  std::vector<int> listed_in_;
};

// Moves the layers that the converter takes as they came from the violations to the NPU's totals.
void DescribeWholeLayers(const VerifiedGraph& graph, const Target& target,
                         std::vector<Violation>& violations, neutron::v1::Report& report);

// `helpful_levels` has for each node the level of rewrites that would move it, or kNone.
void DescribeFallbacks(const VerifiedGraph& graph, const CpuProgram& cpu, const Target& target,
                       std::span<const RewriteLevel> helpful_levels,
                       std::vector<Violation> violations, neutron::v1::Report& report);

// Replaces the general words for a layer in float by the quantizer's own cause.
void ExplainFloatLayers(const google::protobuf::RepeatedPtrField<neutron::v1::Fallback>& causes,
                        neutron::v1::Report& report);

// The model's inputs and outputs, what the CPU is left with, and the totals of nodes and MACs.
void DescribeModel(const VerifiedGraph& graph, const CpuProgram& cpu, bool quantized_io,
                   neutron::v1::Report& report);

void WarnIfNotQuantized(const VerifiedGraph& graph, neutron::v1::Report& report);

void AddWarning(neutron::v1::Report& report, std::string_view code, std::string message,
                std::string_view node = "");

}  // namespace nforge::core

#endif  // NFORGE_CORE_REPORT_DESCRIBE_H_
