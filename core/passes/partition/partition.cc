#include "core/passes/partition/partition.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "core/base/disjoint_sets.h"
#include "core/base/text.h"
#include "core/passes/partition/components.h"
#include "core/passes/partition/ports.h"
#include "core/passes/partition/waves.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

// Dropping a partition of no-ops can let its neighbours merge. Every round's result is valid, so
// stopping early costs at most such a merge.
constexpr int kMaxRounds = 4;

class Partitioner {
 public:
  Partitioner(const VerifiedGraph& graph, const std::vector<Cluster>& clusters, bool allow_no_ops,
              std::vector<Violation>& violations)
      : graph_(graph),
        clusters_(clusters),
        allow_no_ops_(allow_no_ops),
        violations_(violations),
        cluster_of_(graph.size(), kOnCpu),
        ties_(graph.size()) {
    for (int index = 0; index < std::ssize(clusters); ++index) {
      for (const NodeId id : clusters[index].nodes) {
        cluster_of_[id] = index;
        ties_.Join(id, clusters[index].nodes[0]);
      }
    }
  }

  Partitioning Run() {
    BarUnusablePorts();
    FormUnits();
    if (BarCyclesThroughCpu()) FormUnits();
    std::vector<int> waves = BestWaves();
    for (int round = 1; BarIdleUnits(waves) && round < kMaxRounds; ++round) waves = BestWaves();
    return Collect(waves);
  }

 private:
  bool OnNpu(NodeId id) const { return id != kNoNode && cluster_of_[id] != kOnCpu; }
  int UnitOf(NodeId id) { return units_.of_vertex[OnNpu(id) ? ties_.Find(id) : id]; }

  void Bar(const Cluster& cluster, const Rule& rule, const std::string& actual) {
    for (const NodeId id : cluster.nodes) {
      cluster_of_[id] = kOnCpu;
      if (graph_.IsComputing(id)) violations_.push_back({id, &rule, actual});
    }
  }

  // A tensor that cannot be a port ties its producer and its readers together, as a float tensor
  // does. If one of them is on the CPU, all are.
  void BarUnusablePorts() {
    Adjacency::Edges stranded;  // A node on the NPU, and a tensor that it cannot pass.
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (node.results.size() != 1 || !Is8Bit(node.type().type) || CanBePort(node.type())) continue;
      NodeId tied = OnNpu(id) ? id : kNoNode;
      bool crosses = !OnNpu(id);
      ForEachReader(graph_, id, [&](NodeId reader) {
        crosses |= !OnNpu(reader);
        if (!OnNpu(reader) || !ReadsAsPort(reader, id)) return;
        if (tied != kNoNode) ties_.Join(tied, reader);
        tied = reader;
      });
      if (crosses && tied != kNoNode) stranded.emplace_back(tied, id);
    }
    if (stranded.empty()) return;
    std::vector<NodeId> culprit(graph_.size(), kNoNode);
    for (const auto& [node, tensor] : stranded) culprit[ties_.Find(node)] = tensor;
    for (const Cluster& cluster : clusters_) {
      const NodeId tensor = culprit[ties_.Find(cluster.nodes[0])];
      if (tensor == kNoNode) continue;
      Bar(cluster, rules::kDimOrder,
          absl::StrCat(Quoted(graph_[tensor].name), " has the dim order ",
                       ToString(graph_[tensor].type().dim_order)));
    }
  }

  // A static tensor was folded into the reader, unless folding failed.
  bool ReadsAsPort(NodeId reader, NodeId tensor) const {
    const std::vector<ir::Port>& inputs = clusters_[cluster_of_[reader]].program.inputs;
    return !graph_[tensor].is_static || std::ranges::count(inputs, tensor, &ir::Port::node) > 0;
  }

  // A unit is a CPU node, or NPU nodes that must share a partition: those that are tied, and those
  // on a path between tied ones.
  void FormUnits() {
    const auto vertex = [this](NodeId id) { return OnNpu(id) ? ties_.Find(id) : id; };
    edges_.clear();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_.Is(id, Role::kAssertion)) continue;
      for (NodeId operand : graph_.operands[id]) {
        // The NPU repeats a dequantize, so it does not wait for the CPU's.
        if (OnNpu(id) && graph_.Is(operand, Role::kDequantize))
          operand = graph_.operands[operand][0];
        if (!graph_[operand].is_static && vertex(id) != vertex(operand))
          edges_.emplace_back(vertex(id), vertex(operand));
      }
    }
    units_ = FindStronglyConnected(Adjacency(graph_.size(), edges_));
    for (auto& [user, operand] : edges_)
      std::tie(user, operand) = std::pair(units_.of_vertex[user], units_.of_vertex[operand]);
    std::erase_if(edges_, [](const auto& edge) { return edge.first == edge.second; });

    kinds_.assign(units_.count, UnitKind::kCpu);
    for (const Cluster& cluster : clusters_) {
      if (!OnNpu(cluster.nodes[0])) continue;
      UnitKind& kind = kinds_[UnitOf(cluster.nodes[0])];
      const bool is_worth_a_partition = cluster.does_work && !cluster.is_cut_softmax;
      kind = std::max(kind,
                      is_worth_a_partition || allow_no_ops_ ? UnitKind::kWorking : UnitKind::kIdle);
    }
  }

  // Tied nodes can be on a cycle only if one of their inputs comes after one of their outputs.
  bool BarCyclesThroughCpu() {
    std::vector<NodeId> cpu_node(units_.count, kNoNode);
    bool any = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const int unit = UnitOf(id);
      if (OnNpu(id) || kinds_[unit] == UnitKind::kCpu) continue;
      if (cpu_node[unit] == kNoNode || graph_.IsComputing(id)) cpu_node[unit] = id;
      any = true;
    }
    if (!any) return false;
    std::vector<NodeId> last_input(graph_.size(), kNoNode),
        first_output(graph_.size(), graph_.size());
    for (const Cluster& cluster : clusters_) {
      const int tie = ties_.Find(cluster.nodes[0]);
      for (const ir::Port& port : cluster.program.inputs)
        last_input[tie] = std::max(last_input[tie], port.node);
      for (const ir::Port& port : cluster.program.outputs)
        first_output[tie] = std::min(first_output[tie], port.node);
    }
    for (const Cluster& cluster : clusters_) {
      const int tie = ties_.Find(cluster.nodes[0]);
      const NodeId between = cpu_node[units_.of_vertex[tie]];
      if (OnNpu(cluster.nodes[0]) && between != kNoNode && last_input[tie] >= first_output[tie]) {
        Bar(cluster, rules::kSpansCpuNode,
            absl::StrCat("the path leads through ", Quoted(graph_[between].name)));
      }
    }
    return true;
  }

  // The latest waves are what ExecuTorch's partitioner finds, so the earliest ones are taken only
  // where they are in no way worse.
  std::vector<int> BestWaves() {
    std::vector<int> late = AssignWaves(kinds_, edges_, true),
                     early = AssignWaves(kinds_, edges_, false);
    for (size_t unit = 0; unit < late.size(); ++unit) {
      if (early[unit] == kOnCpu && late[unit] != kOnCpu) return late;
    }
    const Cost early_cost = CostOf(early), late_cost = CostOf(late);
    return early_cost < late_cost && early_cost.native_partitions <= late_cost.native_partitions
               ? early
               : late;
  }

  // In order of weight.
  struct Cost {
    int64_t partitions = 0;
    // Those with operators that need no rewrite, which rewrites should not scatter.
    int64_t native_partitions = 0;
    int64_t dropped_clusters = 0;
    int64_t input_bytes = 0;

    auto operator<=>(const Cost&) const = default;
  };

  Cost CostOf(const std::vector<int>& waves) {
    std::vector<bool> used(waves.size()), native(waves.size());
    Cost cost;
    for (const Cluster& cluster : clusters_) {
      if (!OnNpu(cluster.nodes[0])) continue;
      const int wave = waves[UnitOf(cluster.nodes[0])];
      if (wave == kOnCpu) {
        ++cost.dropped_clusters;
        continue;
      }
      used[wave] = true;
      if (graph_.IsComputing(cluster.nodes[0]) && !cluster.is_rewritten) native[wave] = true;
      for (const ir::Port& port : cluster.program.inputs) {
        if (waves[UnitOf(port.node)] != wave) cost.input_bytes += graph_[port.node].type().bytes();
      }
    }
    cost.partitions = std::ranges::count(used, true);
    cost.native_partitions = std::ranges::count(native, true);
    return cost;
  }

  bool BarIdleUnits(const std::vector<int>& waves) {
    bool any = false;
    for (const Cluster& cluster : clusters_) {
      if (!OnNpu(cluster.nodes[0])) continue;
      const int unit = UnitOf(cluster.nodes[0]);
      if (waves[unit] != kOnCpu) continue;
      kinds_[unit] = UnitKind::kCpu;
      if (cluster.is_cut_softmax) {
        Bar(cluster, rules::kLoneSoftmax, "no partition can take it");
      } else {
        Bar(cluster, rules::kNoOpPartition,
            "it changes no value, and no partition that does can take it");
      }
      any = true;
    }
    return any;
  }

  Partitioning Collect(const std::vector<int>& waves) {
    std::vector<int> index_of_wave(waves.size() + 1);
    for (const int wave : waves) {
      if (wave != kOnCpu) index_of_wave[wave + 1] = 1;
    }
    std::partial_sum(index_of_wave.begin(), index_of_wave.end(), index_of_wave.begin());
    Partitioning result = {std::vector<Partition>(index_of_wave.back()),
                           std::vector<int>(graph_.size(), kOnCpu)};
    for (int cluster = 0; cluster < std::ssize(clusters_); ++cluster) {
      const std::vector<NodeId>& nodes = clusters_[cluster].nodes;
      if (!OnNpu(nodes[0])) continue;
      const int index = index_of_wave[waves[UnitOf(nodes[0])]];
      result.partitions[index].clusters.push_back(cluster);
      for (const NodeId id : nodes) result.partition_of[id] = index;
    }
    FindPorts(graph_, clusters_, result);
    return result;
  }

  const VerifiedGraph& graph_;
  const std::vector<Cluster>& clusters_;
  const bool allow_no_ops_;
  std::vector<Violation>& violations_;
  std::vector<int> cluster_of_;
  DisjointSets ties_;
  Components units_;
  Adjacency::Edges edges_;
  std::vector<UnitKind> kinds_;
};

}  // namespace

Partitioning PartitionClusters(const VerifiedGraph& graph, const std::vector<Cluster>& clusters,
                               bool allow_no_op_partitions, std::vector<Violation>& violations) {
  return Partitioner(graph, clusters, allow_no_op_partitions, violations).Run();
}

}  // namespace nforge::core
