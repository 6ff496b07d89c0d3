#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "client/cli/manifest_file.h"
#include "client/library/output.h"
#include "core/base/sha256.h"
#include "core/base/text.h"
#include "core/driver/cache_key.h"
#include "core/driver/options.h"
#include "core/frontend/translate_file.h"
#include "google/protobuf/util/message_differencer.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;
namespace protobuf = google::protobuf;

struct ExplainMissFlags {
  std::array<std::string, 2> paths;
};

// One of the two requests. A manifest has its whole key, and a model has its nodes.
struct Side {
  v1::CacheKey key;
  bool is_manifest = false;
  core::Model model;
  bool was_recovered = false;
  // Of a manifest: its operators with their names and shapes.
  std::string layers;
};

std::string LayersOf(const v1::Report& report) {
  std::string text;
  for (const v1::Partition& partition : report.partitions()) {
    for (const v1::Layer& layer : partition.layers())
      absl::StrAppend(&text, layer.node(), layer.op(), absl::StrJoin(layer.shape(), ","), "\n");
  }
  for (const v1::Fallback& fallback : report.fallbacks())
    absl::StrAppend(&text, fallback.node(), fallback.op(), "\n");
  return text;
}

Side SideOf(const ManifestOrModel& read) {
  if (!read.manifest) return {core::ComputeCacheKey(read.model, {}, nullptr), false, read.model};
  return {.key = read.manifest->cache_key(),
          .is_manifest = true,
          .was_recovered = std::ranges::count(read.manifest->warnings(), "converter_recovery",
                                              &v1::Warning::code) > 0,
          .layers = LayersOf(*read.manifest)};
}

std::string Some(std::span<const std::string> names) {
  constexpr size_t kShown = 5;
  if (names.empty()) return "";
  return absl::StrCat(
      ": ", absl::StrJoin(names.first(std::min(names.size(), kShown)), ", "),
      names.size() > kShown ? absl::StrCat(" and ", names.size() - kShown, " more") : "");
}

using Differences = std::vector<std::pair<std::string_view, std::string>>;

// A .tflite or ONNX file as a graph, under the source's names. Null if it cannot be translated.
std::shared_ptr<const v1::Graph> GraphOf(const core::Model& model) {
  if (model.graph || model.file.size() == 0) return model.graph;
  absl::StatusOr<core::TranslatedFile> file =
      core::TranslateFile(model.file, {}, /*takes_float=*/true);
  if (!file.ok()) return nullptr;
  core::Translation& translation = file->translation;
  for (int id = 0; id < translation.graph.nodes_size(); ++id) {
    v1::Node& node = *translation.graph.mutable_nodes(id);
    node.set_name(AsUtf8(translation.sources[id].name));
    if (!node.constant().has_blob()) continue;
    v1::Blob& blob = *node.mutable_constant()->mutable_blob();
    blob.set_sha256(Sha256(translation.blobs[blob.sha256()].view()));
  }
  return std::make_shared<const v1::Graph>(std::move(translation.graph));
}

void CompareModels(const Side& a, const Side& b, Differences& differences) {
  if (a.key.graph() == b.key.graph() && a.key.weights() == b.key.weights()) return;
  core::GraphDifference nodes;
  std::string sizes;
  const std::shared_ptr<const v1::Graph> first = GraphOf(a.model), second = GraphOf(b.model);
  if (first && second) {
    nodes = core::CompareGraphs(*first, *second);
    if (first->nodes_size() != second->nodes_size())
      sizes = absl::StrCat(", which have ", first->nodes_size(), " and ", second->nodes_size(),
                           " nodes");
  }
  const std::string_view hint =
      a.is_manifest || b.is_manifest ? "; compare the two model files to see where" : "";
  // The key of a .tflite or ONNX file has one digest for all of it.
  const bool are_files = a.key.weights().empty() && b.key.weights().empty();
  bool in_graph = a.key.graph() != b.key.graph(), in_weights = a.key.weights() != b.key.weights();
  if (are_files) {
    in_graph = !nodes.nodes.empty() || !sizes.empty();
    in_weights = !nodes.constants.empty();
  }
  if (are_files && !a.layers.empty() && a.layers == b.layers)
    differences.emplace_back(
        "weights", absl::StrCat("the files differ, and compile to the same layers. So it is in "
                                "their weights, their scales or their metadata",
                                hint));
  else if (!in_graph && !in_weights)
    differences.emplace_back(
        "graph",
        first && second
            ? "the files differ in neither operators nor weights, but in something else, such as "
              "metadata"
            : absl::StrCat("the files differ, in their weights or in anything else", hint));
  if (in_graph)
    differences.emplace_back(
        "graph", absl::StrCat("names, operators, shapes or quantization differ between the graphs",
                              sizes, Some(nodes.nodes), hint));
  if (in_weights)
    differences.emplace_back(
        "weights", absl::StrCat("the data of constants differs", Some(nodes.constants), hint));
}

void CompareSettings(const v1::CacheKey& a, const v1::CacheKey& b, Differences& differences) {
  std::string changes;
  {
    protobuf::util::MessageDifferencer differencer;
    differencer.set_message_field_comparison(protobuf::util::MessageDifferencer::EQUIVALENT);
    differencer.set_repeated_field_comparison(protobuf::util::MessageDifferencer::AS_SET);
    differencer.set_report_moves(false);
    differencer.ReportDifferencesToString(&changes);
    differencer.Compare(a.options(), b.options());
  }
  for (std::string_view change : absl::StrSplit(changes, '\n', absl::SkipEmpty()))
    differences.emplace_back("options", Printable(absl::StripPrefix(change, "modified: ")));
  const auto change = [](const std::string& from, const std::string& to) {
    return absl::StrCat(from.empty() ? "none" : Printable(from), " -> ",
                        to.empty() ? "none" : Printable(to));
  };
  if (a.compiler() != b.compiler())
    differences.emplace_back("compiler", change(a.compiler(), b.compiler()));
  if (a.converter() != b.converter())
    differences.emplace_back("converter", change(a.converter(), b.converter()));
}

ExitCode RunExplainMiss(Program& program, ExplainMissFlags& flags) {
  Console& console = program.console;
  std::vector<Side> sides;
  for (const std::string& path : flags.paths) {
    ManifestOrModel read;
    if (const Failure failure = ReadManifestOrModel(path, read)) return console.Fail(failure, path);
    sides.push_back(SideOf(read));
  }
  Differences differences;
  CompareModels(sides[0], sides[1], differences);
  const bool has_keys = sides[0].is_manifest && sides[1].is_manifest;
  if (has_keys) CompareSettings(sides[0].key, sides[1].key, differences);

  if (console.json) {
    v1::ExplainMissOutput output;
    for (const auto& [part, detail] : differences) {
      v1::ExplainMissOutput::Difference& row = *output.add_differences();
      row.set_part(part);
      row.set_detail(detail);
    }
    console.Print(ToJson(output));
  } else if (!differences.empty()) {
    for (const auto& [part, detail] : differences)
      console.Print(absl::StrCat(part, ": ", detail, "\n"));
  } else if (!has_keys) {
    console.Print(
        "The two are the same model to the cache. Compare two output folders to see options and "
        "versions.\n");
  } else {
    console.Print(sides[0].was_recovered
                      ? "The keys are the same, but a result for which the converter failed is "
                        "never cached.\n"
                      : "The keys are the same. A miss then means another tenant or daemon, "
                        "--no-cache or --refresh, or an eviction.\n");
  }
  return ExitCode::kSuccess;
}

}  // namespace

void AddExplainMissCommand(Program& program) {
  auto [command, flags] = program.AddCommand(
      "explain-miss", "Tell why two requests have different cache keys", RunExplainMiss);
  command.add_option("A", flags.paths[0], "An output folder, its manifest, or a model")
      ->required()
      ->type_name("");
  command.add_option("B", flags.paths[1], "Another")->required()->type_name("");
}

}  // namespace nforge
