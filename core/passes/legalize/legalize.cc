#include "core/passes/legalize/legalize.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/ops/lowering.h"
#include "core/ops/quantization.h"
#include "core/passes/legalize/clusters.h"
#include "core/passes/legalize/node_checks.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

using ir::TensorId;

class Legalizer {
 public:
  Legalizer(const VerifiedGraph& graph, const FoldedConstants& constants, const Target& target,
            RewriteLevel level, std::vector<Violation>& violations)
      : graph_(graph),
        constants_(constants),
        target_(target),
        level_(level),
        violations_(violations),
        is_root_cause_(graph.size()),
        tensors_(graph.size(), -1),
        stored_quants_(graph.size()),
        is_image_(FindImageTensors(graph)),
        builder_(sketch_) {}

  absl::StatusOr<std::vector<Cluster>> Run(Pipeline& pipeline) {
    const Adjacency clusters = FindClusters(graph_, constants_);
    std::vector<Cluster> supported;
    supported.reserve(clusters.size());
    for (int i = 0; i < clusters.size(); ++i) {
      const std::span<const NodeId> nodes = clusters[i];
      if (QuantizesModelInput(nodes)) continue;
      NFORGE_RETURN_IF_ERROR(pipeline.Begin("lower"));
      Sketch(nodes);
      CheckChain(nodes);
      if (sketch_.outputs.empty() && !AnyRootCause(nodes)) {
        violations_.push_back(
            {nodes.front(), &rules::kFloatOutput, "nothing uses or quantizes its result"});
      }
      QuantizedProgram quantized;
      if (!AnyRootCause(nodes)) {
        NFORGE_RETURN_IF_ERROR(pipeline.Made(sketch_));
        NFORGE_RETURN_IF_ERROR(pipeline.Begin("quantize"));
        quantized = Quantize(sketch_, target_, level_, violations_);
        if (level_ > RewriteLevel::kNone) CheckConvolutions(quantized.program);
      }
      if (AnyRootCause(nodes)) {
        BlameNeighbours(nodes);
        continue;
      }
      NFORGE_RETURN_IF_ERROR(pipeline.Made(quantized.program));
      const bool does_work = DoesWork(quantized.program);
      const bool is_cut_softmax = IsCutSoftmax(nodes, quantized.program);
      supported.push_back({{nodes.begin(), nodes.end()},
                           std::move(quantized.program),
                           std::move(quantized.roundings),
                           does_work,
                           rewritten_ || quantized.requantizes,
                           is_cut_softmax});
    }
    return supported;
  }

  bool IsCutSoftmax(std::span<const NodeId> nodes, const ir::Program& quantized) const {
    const auto count = [](const ir::Program& program, ir::OpKind kind) {
      return std::ranges::count(program.ops, kind, &ir::Op::kind);
    };
    const auto is_computing = [this](NodeId id) { return graph_.IsComputing(id); };
    return count(quantized, ir::OpKind::kSoftmax) > 1 &&
           count(sketch_, ir::OpKind::kAttention) == 0 &&
           std::ranges::count_if(nodes, is_computing) == 1;
  }

 private:
  // That is the CPU's job, and needs no explanation.
  bool QuantizesModelInput(std::span<const NodeId> nodes) const {
    return nodes.size() == 1 && graph_.Is(nodes[0], Role::kQuantize) &&
           graph_[graph_.operands[nodes[0]][0]].is_given();
  }

  // Lowers every node that can be, also in a cluster that is already lost, to find all reasons.
  void Sketch(std::span<const NodeId> nodes) {
    for (const NodeId id : std::exchange(mapped_, {})) tensors_[id] = -1;
    sketch_.tensors.clear();
    sketch_.ops.clear();
    sketch_.inputs.clear();
    sketch_.outputs.clear();
    tuples_.clear();
    rewritten_ = false;
    for (const NodeId id : nodes) {
      builder_.set_source(id);
      if (graph_.Is(id, Role::kGetItem)) {
        PickFromTuple(id);
      } else if (CheckNode(graph_, constants_, target_, id, violations_)) {
        Lower(id);
      }
    }
    for (ir::Op& op : sketch_.ops) op.is_verbatim = graph_[op.source].is_verbatim;
  }

  void Lower(NodeId id) {
    // Every operand becomes a port, even one whose value turns out not to matter.
    for (const NodeId operand : graph_.operands[id]) TensorOf(operand);
    const auto tensor_of = [this](NodeId operand) { return TensorOf(operand); };
    const Lowering::Context context = {target_,   level_,        builder_,         violations_,
                                       tensor_of, is_image_[id], &rounded_weights_};
    Lowering call(graph_.call(id), context);
    graph_.op(id)->lower(call);
    if (call.failed()) return;
    rewritten_ |= call.rewritten();
    Map(id, call.results()[0]);
    if (call.results().size() > 1) tuples_[id] = call.results();
    if (graph_.Is(id, Role::kQuantize)) {
      // The port has a tensor of its own, since this cluster may also read it as an input.
      sketch_.outputs.push_back({id, call.results()[0]});
      tensors_[id] = -1;
    }
  }

  void PickFromTuple(NodeId id) {
    const NodeId tuple = graph_.operands[id][0];
    const auto found = tuples_.find(tuple);
    if (found != tuples_.end()) {
      Map(id, found->second[graph_.call(id).Int("index")]);
    } else if (graph_[tuple].results.size() == 1 && IsFloat(graph_[id].type().type) &&
               graph_[tuple].kind == Node::kCall && !graph_.Is(tuple, Role::kDequantize)) {
      Map(id, TensorOf(tuple));
    } else if (graph_[tuple].results.size() == 1) {
      violations_.push_back(
          {id, &rules::kUnsupportedOperator, "the NPU has no equivalent of getitem on a tensor"});
    }
  }

  TensorId Map(NodeId id, TensorId tensor) {
    mapped_.push_back(id);
    return tensors_[id] = tensor;
  }

  TensorId TensorOf(NodeId id) {
    if (tensors_[id] >= 0) return tensors_[id];
    if (constants_.Has(id)) return Map(id, sketch_.AddConstant(constants_.Get(id)));
    if (IsClusterInput(graph_, constants_, id)) return Map(id, Dequantized(id));
    // The cluster is lost, but its other nodes can still be checked.
    return Map(id, sketch_.AddTensor(PadToRank(graph_[id].type().shape, 1)));
  }

  TensorId Dequantized(NodeId dequantize) {
    const NodeId source = graph_.operands[dequantize][0];
    const ir::Quant wanted = NpuQuant(graph_.call(dequantize)),
                    stored = StoredQuant(source, wanted);
    if (tensors_[source] < 0) {
      sketch_.inputs.push_back(
          {source,
           Map(source, sketch_.AddTensor(PadToRank(graph_[source].type().shape, 1), stored))});
    }
    if (wanted == stored) return tensors_[source];
    // A LiteRT tensor has one pair of parameters, so reading it with another takes lossless
    // arithmetic.
    const TensorId scaled =
        builder_.Scale(tensors_[source], static_cast<double>(wanted.scale) / stored.scale);
    const double offset = static_cast<double>(stored.zero_point - wanted.zero_point) * wanted.scale;
    return builder_.Requantize(builder_.Binary(ir::OpKind::kAdd, scaled, builder_.Scalar(offset)),
                               wanted);
  }

  // The parameters that an 8-bit tensor has in every model: its quantize's, or its first reader's.
  ir::Quant StoredQuant(NodeId id, ir::Quant reader) {
    std::optional<ir::Quant>& quant = stored_quants_[id];
    if (!quant)
      quant = graph_.Is(id, Role::kQuantize) && IsPerTensor8Bit(graph_.call(id))
                  ? NpuQuant(graph_.call(id))
                  : reader;
    return *quant;
  }

  void CheckChain(std::span<const NodeId> nodes) {
    const auto is_main = [this](NodeId id) {
      return graph_.Is(id, Role::kCompute) || graph_.Is(id, Role::kImage);
    };
    int count = 0;
    NodeId last = kNoNode;
    for (const NodeId id : nodes) {
      if (is_main(id) && std::exchange(last, graph_.LeaderOf(id)) != graph_.LeaderOf(id)) ++count;
    }
    rewritten_ |= count > 1;
    if (count <= 1 || level_ >= rules::kFloatChain.level) return;
    for (const NodeId id : nodes) {
      if (is_main(id))
        violations_.push_back({id, &rules::kFloatChain, absl::StrCat("there are ", count)});
    }
  }

  // The other forms that the converter gets wrong are replaced later. Cutting a convolution into
  // smaller ones would round their partial sums.
  void CheckConvolutions(const ir::Program& program) {
    for (const ir::Op& op : program.ops) {
      if (op.kind != ir::OpKind::kConv) continue;
      const LayerForm form = {
          op.kind, {Permute(program.shape(op.inputs[0]), ChannelsLast())}, {}, op.window};
      if (const Defect* defect = target_.FindFailure(form))
        violations_.push_back({op.source, &rules::kKnownDefect,
                               absl::StrCat("NXP's converter ", defect->description)});
    }
  }

  bool AnyRootCause(std::span<const NodeId> nodes) {
    for (; seen_violations_ < violations_.size(); ++seen_violations_) {
      const Violation& violation = violations_[seen_violations_];
      if (violation.cause == kNoNode) is_root_cause_[violation.node] = true;
    }
    return std::ranges::any_of(nodes, [this](NodeId id) { return is_root_cause_[id]; });
  }

  // Points each node at the nearest other root cause before it, or else at the first one.
  void BlameNeighbours(std::span<const NodeId> nodes) {
    std::vector<NodeId> roots;
    std::ranges::copy_if(nodes, std::back_inserter(roots),
                         [this](NodeId id) { return is_root_cause_[id]; });
    for (const NodeId id : nodes) {
      auto root = std::ranges::lower_bound(roots, id);
      if (root != roots.begin()) {
        --root;
      } else if (*root == id) {
        ++root;
      }
      if (!graph_.IsComputing(id) || root == roots.end()) continue;
      violations_.push_back({id, &rules::kFloatNeighbour,
                             absl::StrCat("it shares float tensors with ",
                                          Quoted(graph_[*root].name), ", which stays on the CPU"),
                             *root});
    }
  }

  bool DoesWork(const ir::Program& program) const {
    return std::ranges::any_of(program.ops, [this](const ir::Op& op) {
      return op.kind != ir::OpKind::kReshape && op.kind != ir::OpKind::kRequantize &&
             graph_.IsComputing(op.source);
    });
  }

  const VerifiedGraph& graph_;
  const FoldedConstants& constants_;
  const Target& target_;
  const RewriteLevel level_;
  std::vector<Violation>& violations_;
  size_t seen_violations_ = 0;
  std::vector<bool> is_root_cause_;

  // Each node's tensor in the current sketch, and the nodes that have one.
  std::vector<TensorId> tensors_;
  std::vector<NodeId> mapped_;
  absl::flat_hash_map<NodeId, absl::InlinedVector<TensorId, 2>> tuples_;

  std::vector<std::optional<ir::Quant>> stored_quants_;
  const std::vector<bool> is_image_;
  RoundedWeights rounded_weights_;
  ir::Program sketch_;
  bool rewritten_ = false;
  ir::Builder builder_;
};

}  // namespace

absl::StatusOr<std::vector<Cluster>> Legalize(const VerifiedGraph& graph,
                                              const FoldedConstants& constants,
                                              const Target& target, RewriteLevel level,
                                              std::vector<Violation>& violations,
                                              Pipeline& pipeline) {
  return Legalizer(graph, constants, target, level, violations).Run(pipeline);
}

}  // namespace nforge::core
