#include "core/driver/recovery.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/backend/neutron/neutron_graph.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

// A converter that hangs on everything must not be waited for dozens of times.
constexpr int kEffortOfTimeOut = 6;

// The layers of `original` that the converted model still has. Each is known by its result's name,
// to which the converter may have added "/" and more.
std::vector<int> LeftoverLayers(std::string_view original, std::string_view converted) {
  const absl::StatusOr<litert::ModelView> before = litert::ReadModel(original),
                                          after = litert::ReadModel(converted);
  if (!before.ok() || !after.ok()) return {};
  absl::flat_hash_map<std::string_view, int> layer_of;
  for (int layer = 0; layer < std::ssize(before->operators); ++layer)
    layer_of[before->tensors[before->operators[layer].outputs[0]].name] = layer;
  std::vector<int> layers;
  for (const litert::ModelView::Operator& op : after->operators) {
    if (op.name == kNeutronGraph || op.outputs.empty()) continue;
    const std::string_view name = after->tensors[op.outputs[0]].name;
    auto found = layer_of.find(name);
    if (found == layer_of.end()) found = layer_of.find(name.substr(0, name.find('/')));
    if (found != layer_of.end()) layers.push_back(found->second);
  }
  return layers;
}

}  // namespace

const Conversion* ConversionLedger::Find(const SharedBytes& model) {
  const auto [entry, is_new] = by_digest_.try_emplace(Sha256(model.view()));
  std::optional<Conversion>& slot = entry->second;
  if (is_new) {
    wanted_.push_back(model);
    slots_.push_back(&slot);
    ++effort_;
  }
  return slot ? &*slot : nullptr;
}

void ConversionLedger::Record(std::vector<Conversion> conversions) {
  for (size_t i = 0; i < conversions.size(); ++i) {
    if (conversions[i].outcome == Conversion::kTimedOut) effort_ += kEffortOfTimeOut - 1;
    *slots_[i] = std::move(conversions[i]);
  }
  wanted_.clear();
  slots_.clear();
}

void Recovery::Suspect(const Plan& plan, int partition, const Conversion& failed) {
  Clusters clusters;
  for (const int cluster : plan.partitioning.partitions[partition].clusters)
    clusters.push_back(plan.clusters[cluster].nodes);
  if (!BlameLeftovers(plan, partition, failed, clusters))
    suspects_.push_back({std::move(clusters), Explain(failed)});
}

bool Recovery::BlameLeftovers(const Plan& plan, int partition, const Conversion& failed,
                              const Clusters& clusters) {
  if (failed.outcome != Conversion::kPartial) return false;
  const auto& layers = plan.result.report.partitions(partition).layers();
  const std::vector<int> left =
      LeftoverLayers(plan.result.artifacts[partition].data.view(), failed.model.view());
  // The converter also leaves the transposes and reshapes that serve an operator which it refuses.
  // They may be listed under an innocent neighbour, so they are blamed only if nothing else is
  // left.
  const auto moves_data = [&layers](int layer) {
    return layers[layer].op() == "TRANSPOSE" || layers[layer].op() == "RESHAPE";
  };
  const bool only_moves = std::ranges::all_of(left, moves_data);
  absl::flat_hash_set<std::string_view> names;
  for (const int layer : left) {
    if (only_moves || !moves_data(layer)) names.insert(layers[layer].node());
  }
  const size_t before = blamed_.size();
  const std::string evidence = Explain(failed);
  for (const std::vector<NodeId>& nodes : clusters) {
    for (const NodeId& id : nodes) {
      if (names.contains(graph_[id].name))
        Blame(graph_.IsComputing(id) ? std::span(&id, 1) : nodes, evidence);
    }
  }
  return blamed_.size() > before;
}

void Recovery::Blame(std::span<const NodeId> nodes, const std::string& evidence) {
  const size_t before = blamed_.size();
  for (const NodeId id : nodes) {
    if (graph_.IsComputing(id)) blamed_.push_back({id, &rules::kConverterFailed, evidence});
  }
  // The cluster only requantizes.
  if (blamed_.size() == before)
    blamed_.push_back({nodes.front(), &rules::kConverterFailed, evidence});
}

absl::StatusOr<const Conversion*> Recovery::FindFailure(const Clusters& clusters,
                                                        Pipeline& pipeline, bool& known) {
  std::vector<bool> inside(graph_.size());
  for (const std::vector<NodeId>& nodes : clusters) {
    for (const NodeId id : nodes) inside[id] = true;
  }
  std::vector<Violation> others;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (!inside[id] && graph_[id].kind == Node::kCall)
      others.push_back({id, &rules::kKeptByRequest});
  }
  NFORGE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph_, options_, others, pipeline));
  const Conversion* failure = nullptr;
  for (const Artifact& model : plan.result.artifacts) {
    const Conversion* conversion = ledger_.Find(model.data);
    known &= conversion != nullptr;
    if (conversion != nullptr && conversion->outcome != Conversion::kConverted)
      failure = conversion;
  }
  return failure;
}

absl::Status Recovery::Search(Pipeline& pipeline) {
  std::vector<Group> open = std::exchange(suspects_, {});
  for (size_t next = 0; next < open.size(); ++next) {
    Group group = std::move(open[next]);
    const Clusters& clusters = group.clusters;
    if (clusters.size() == 1 || (!group.is_split && ledger_.effort() >= effort_limit_)) {
      for (const std::vector<NodeId>& nodes : clusters) Blame(nodes, group.evidence);
      continue;
    }
    const auto middle = clusters.begin() + std::ssize(clusters) / 2;
    std::vector<Group> failing;
    bool known = true;
    for (const Clusters& half :
         {Clusters(clusters.begin(), middle), Clusters(middle, clusters.end())}) {
      NFORGE_ASSIGN_OR_RETURN(const Conversion* failure, FindFailure(half, pipeline, known));
      if (failure != nullptr) failing.push_back({half, Explain(*failure)});
    }
    if (!known) {
      group.is_split = true;
      suspects_.push_back(std::move(group));
    } else if (failing.empty()) {
      // Too large together, or a bad pair. An operator on the CPU keeps the halves apart.
      Blame(*middle,
            absl::StrCat("it separates two parts that convert alone, while for both together ",
                         group.evidence));
    } else {
      std::ranges::move(failing, std::back_inserter(open));
    }
  }
  return absl::OkStatus();
}

}  // namespace nforge::core
