#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "client/cli/manifest_file.h"
#include "client/library/output.h"
#include "core/base/text.h"
#include "core/driver/cache_key.h"
#include "core/driver/options.h"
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
};

Side SideOf(const ManifestOrModel& read) {
  if (!read.manifest) return {core::ComputeCacheKey(read.model, {}, nullptr), false, read.model};
  return {.key = read.manifest->cache_key(),
          .is_manifest = true,
          .was_recovered = std::ranges::count(read.manifest->warnings(), "converter_recovery",
                                              &v1::Warning::code) > 0};
}

std::string Some(std::span<const std::string> names) {
  constexpr size_t kShown = 5;
  if (names.empty()) return "";
  return absl::StrCat(
      ": ", absl::StrJoin(names.first(std::min(names.size(), kShown)), ", "),
      names.size() > kShown ? absl::StrCat(" and ", names.size() - kShown, " more") : "");
}

using Differences = std::vector<std::pair<std::string_view, std::string>>;

void CompareModels(const Side& a, const Side& b, Differences& differences) {
  core::GraphDifference nodes;
  std::string sizes;
  if (a.model.graph && b.model.graph) {
    nodes = core::CompareGraphs(*a.model.graph, *b.model.graph);
    if (a.model.graph->nodes_size() != b.model.graph->nodes_size())
      sizes = absl::StrCat(", which have ", a.model.graph->nodes_size(), " and ",
                           b.model.graph->nodes_size(), " nodes");
  }
  const std::string_view hint =
      a.is_manifest || b.is_manifest ? "; compare the two model files to see where" : "";
  if (a.key.graph() != b.key.graph())
    differences.emplace_back(
        "graph", absl::StrCat("names, operators, shapes or quantization differ between the graphs",
                              sizes, Some(nodes.nodes), hint));
  if (a.key.weights() != b.key.weights())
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
