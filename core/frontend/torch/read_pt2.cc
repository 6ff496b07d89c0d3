#include "core/frontend/torch/read_pt2.h"

#include <algorithm>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/frontend/torch/output_labels.h"
#include "core/frontend/torch/values.h"
#include "core/frontend/torch/weights.h"
#include "core/graph/aten_names.h"

namespace nforge::core::pt2 {
namespace {

namespace v1 = neutron::v1;

// The major version of torch.export's schema from PyTorch 2.9 on. It changes when a reader must.
constexpr int64_t kSchemaVersion = 8;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

struct ModelPath {
  std::string root;  // Empty, or with its slash.
  std::string name;
};

absl::StatusOr<ModelPath> FindModel(const ZipArchive& archive) {
  const auto has = [&archive](std::string_view suffix) {
    return std::ranges::any_of(
        archive.entries(), [suffix](const auto& entry) { return entry.first.ends_with(suffix); });
  };
  std::vector<ModelPath> models;
  for (const auto& [path, index] : archive.entries()) {
    std::string_view stem = path;
    if (!absl::ConsumeSuffix(&stem, ".json")) continue;
    const std::string_view name = stem.substr(stem.rfind('/') + 1);
    stem.remove_suffix(name.size());
    // macOS adds a "._" file beside each one that it zips.
    if (absl::ConsumeSuffix(&stem, "models/") && !name.starts_with('.'))
      models.push_back({std::string(stem), std::string(name)});
  }
  if (models.size() > 1)
    return Invalid("the archive holds ", models.size(),
                   " programs. Save the one to compile on its own, with torch.export.save");
  if (!models.empty() && has("_weights_config.json")) return models[0];
  if (!models.empty() || has("serialized_exported_program.json")) {
    return Invalid(
        "the archive has its weights pickled, as PyTorch wrote them before 2.9, and nothing is "
        "ever unpickled. Save it again with PyTorch 2.9 or later");
  }
  if (has("model.weights.h5"))
    return Invalid("this is a Keras model. Convert it to a .tflite first");
  if (has("data.pkl")) {
    return Invalid("this is a ",
                   has("constants.pkl") ? "TorchScript module" : "checkpoint of torch.save",
                   ", not an exported program. ", kExportAdvice);
  }
  return Invalid(
      "the zip archive has no models/model.json, so it is not a .pt2. ",
      has(".pt2") ? "Unpack the .pt2 that is inside it" : "Save the model with torch.export.save");
}

class ProgramReader {
 public:
  ProgramReader(const Json& module, Weights& weights, v1::Graph& graph)
      : module_(module), weights_(weights), graph_(graph) {}

  absl::Status Run() {
    const std::vector<Json> nodes = module_["graph"]["nodes"].Items();
    for (const auto& [name, meta] : module_["graph"]["tensor_values"].Fields())
      types_.emplace(name, meta);
    for (const Json& node : nodes) {
      NFORGE_RETURN_IF_ERROR(RefuseControlFlow(node["target"].Text()));
      for (const Json& input : node["inputs"].Items()) NoteUses(input["arg"]);
      const std::string_view op = absl::StripPrefix(node["target"].Text(), "torch.ops.");
      writes_in_place_ |= IsAtenInPlace(op);
      reshapes_ |= MayCopyToReshape(op);
    }
    NFORGE_RETURN_IF_ERROR(ReadOutputs());
    for (const Json& spec : module_["signature"]["input_specs"].Items())
      NFORGE_RETURN_IF_ERROR(InNode(ReadInput(spec)));
    if (writes_in_place_ || !updated_.empty()) weights_.MarkOverlaps();
    for (const Json& node : nodes) NFORGE_RETURN_IF_ERROR(InNode(ReadCall(node)));
    for (v1::StateUpdate& update : *graph_.mutable_state_updates()) {
      if (const auto found = node_of_tensor_.find(update.state()); found != node_of_tensor_.end())
        update.set_state(found->second);
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status RefuseControlFlow(std::string_view target) {
    if (!absl::ConsumePrefix(&target, "torch.ops.higher_order.")) return absl::OkStatus();
    if (target.starts_with("wrap_") || target.starts_with("auto_functionalized")) {
      return Invalid("the model has a nested graph (", Printable(target),
                     "), from a no_grad or autocast block or a mutating custom operator. Remove "
                     "the block, and export again");
    }
    return Invalid("the model has control flow (", Printable(target),
                   "), and the NPU runs one fixed sequence. "
                   "Compute both branches and select with torch.where, or unroll the loop");
  }

  // Puts the last node's name on an error.
  absl::Status InNode(const absl::Status& status) const {
    if (status.ok() || graph_.nodes().empty()) return status;
    return Invalid("node ", Quoted(graph_.nodes().rbegin()->name()), ": ", status.message());
  }

  // The tensors that an argument names.
  static std::vector<std::string_view> TensorsIn(const Json& argument) {
    const auto [kind, value] = argument.Variant();
    if (kind == "as_tensor") return {value["name"].Text()};
    std::vector<std::string_view> names;
    if (kind == "as_optional_tensor")
      return value.Find("as_tensor") ? std::vector{value["as_tensor"]["name"].Text()} : names;
    if (kind != "as_tensors" && kind != "as_optional_tensors") return names;
    for (const Json& item : value.Items()) {
      if (const std::optional<Json> tensor = kind == "as_tensors" ? item : item.Find("as_tensor"))
        names.push_back((*tensor)["name"].Text());
    }
    return names;
  }

  void NoteUses(const Json& argument) {
    for (const std::string_view name : TensorsIn(argument)) used_.insert(name);
  }

  absl::Status ReadOutputs() {
    const std::vector<std::string> labels = ReadOutputLabels(module_);
    size_t returned = 0;
    for (const Json& spec : module_["signature"]["output_specs"].Items()) {
      const auto [kind, fields] = spec.Variant();
      if (kind == "user_output") {
        const auto [type, value] = fields["arg"].Variant();
        const size_t position = returned++;
        if (type == "as_none") continue;
        if (position < labels.size()) graph_.add_output_labels(labels[position]);
        if (type != "as_tensor")
          return Invalid(
              "the model returns a number or another value that is not a tensor. Return tensors "
              "only");
        graph_.add_outputs(*used_.insert(value["name"].Text()).first);
      } else if (std::string_view what = kind; absl::ConsumeSuffix(&what, "_mutation")) {
        v1::StateUpdate& update = *graph_.add_state_updates();
        update.set_state(*updated_.insert(fields[absl::StrCat(what, "_name")].Text()).first);
        update.set_value(*used_.insert(fields["arg"]["name"].Text()).first);
      } else {
        return Invalid("the program has an output of the kind ", Quoted(kind),
                       ", as for training or side effects. Export the model for inference");
      }
    }
    if (returned != labels.size()) graph_.clear_output_labels();
    return absl::OkStatus();
  }

  absl::Status ReadInput(const Json& spec) {
    const auto [kind, fields] = spec.Variant();
    if (kind == "user_input") {
      // The export has fixed any other kind of input to its example value.
      const std::vector<std::string_view> names = TensorsIn(fields["arg"]);
      if (names.empty()) return absl::OkStatus();
      v1::Node& node = AddNode(names[0]);
      node.mutable_input();
      return AddResult(names[0], node);
    }
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant")
      return absl::OkStatus();
    const std::string_view name = fields["arg"]["name"].Text(),
                           tensor = fields[absl::StrCat(kind, "_name")].Text();
    if (!used_.contains(name) && !updated_.contains(tensor)) return absl::OkStatus();
    node_of_tensor_.emplace(tensor, name);
    return weights_.Load(tensor, AddNode(name));
  }

  absl::Status ReadCall(const Json& json) {
    std::vector<std::string_view> results;
    bool is_tuple = false;
    for (const Json& output : json["outputs"].Items()) {
      is_tuple |= !results.empty() || output.Variant().first == "as_tensors";
      std::ranges::copy(TensorsIn(output), std::back_inserter(results));
    }
    // Before PyTorch 2.11 only results have names.
    const std::optional<Json> given = json.Find("name");
    v1::Node& node = AddNode(results.size() == 1 && !is_tuple ? std::string(results[0])
                             : given ? std::string(given->Text())
                                     : absl::StrCat("call#", graph_.nodes_size()));
    std::string_view target = json["target"].Text();
    absl::ConsumePrefix(&target, "torch.ops.");
    node.mutable_call()->set_op(target);
    for (const Json& input : json["inputs"].Items()) {
      v1::Argument& argument = *node.mutable_call()->add_arguments();
      argument.set_name(input["name"].Text());
      NFORGE_RETURN_IF_ERROR(ReadArgument(input["arg"], *argument.mutable_value()));
    }
    for (const std::string_view result : results) NFORGE_RETURN_IF_ERROR(AddResult(result, node));
    const Json metadata = json["metadata"];
    ReadOrigin(metadata, *node.mutable_origin());
    node.set_keep_float(HasMark(metadata, R"("neutron_forge.keep_float":)"));
    if (!graph_.own_quantizer())
      graph_.set_own_quantizer(HasMark(metadata, R"("neutron_forge.quantized":)"));
    for (int i = 0; is_tuple && i < std::ssize(results); ++i) {
      // The archive has a made-up name for a result that the graph never picked.
      if (used_.contains(results[i]) || !absl::StrContains(results[i], "_unused_"))
        AddGetItem(node, i, results[i]);
    }
    return absl::OkStatus();
  }

  void AddGetItem(const v1::Node& tuple, int index, std::string_view name) {
    v1::Node& node = AddNode(name);
    *node.add_results() = tuple.results(index);
    *node.mutable_origin() = tuple.origin();
    node.mutable_call()->set_op("getitem");
    v1::Argument& self = *node.mutable_call()->add_arguments();
    self.set_name("self");
    self.mutable_value()->set_node(tuple.name());
    v1::Argument& position = *node.mutable_call()->add_arguments();
    position.set_name("index");
    position.mutable_value()->set_integer(index);
  }

  v1::Node& AddNode(std::string_view name) {
    v1::Node& node = *graph_.add_nodes();
    node.set_name(name);
    return node;
  }

  absl::Status AddResult(std::string_view name, v1::Node& node) {
    const auto found = types_.find(name);
    if (found == types_.end()) return Invalid("the archive gives no type for ", Quoted(name));
    NFORGE_ASSIGN_OR_RETURN(const TensorMeta meta, ReadTensorMeta(found->second));
    // Whether a write reaches the operand of a reshape depends on that operand's order in memory.
    WriteType(meta, *node.add_results(), /*any_order=*/writes_in_place_ && reshapes_);
    return absl::OkStatus();
  }

  const Json module_;
  Weights& weights_;
  v1::Graph& graph_;
  bool writes_in_place_ = false;
  bool reshapes_ = false;
  absl::flat_hash_map<std::string_view, Json> types_;
  absl::flat_hash_set<std::string_view> used_;
  // By their names in the model, such as "encoder.history".
  absl::flat_hash_set<std::string_view> updated_;
  absl::flat_hash_map<std::string_view, std::string_view> node_of_tensor_;
};

}  // namespace

absl::Status ReadPt2(std::string_view bytes, ReadCost& cost, v1::Graph& graph, Blobs* blobs) {
  NFORGE_ASSIGN_OR_RETURN(ZipArchive archive, ZipArchive::Open(bytes, cost));
  NFORGE_ASSIGN_OR_RETURN(const ModelPath model, FindModel(archive));
  if (const std::string path = model.root + "byteorder"; archive.entries().contains(path)) {
    NFORGE_ASSIGN_OR_RETURN(const SharedBytes order, archive.Read(path));
    if (order.view().starts_with("big"))
      return Invalid(
          "the archive is from a big-endian computer. Export the model on a little-endian one");
  }
  const std::string path = absl::StrCat(model.root, "models/", model.name, ".json");
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes text, archive.Read(path, JsonDocument::kPadding));
  JsonDocument program(path, text.view());
  const int64_t version = program.root()["schema_version"]["major"].Int();
  NFORGE_RETURN_IF_ERROR(program.status());
  if (version != kSchemaVersion) {
    return Invalid("the archive has version ", version,
                   " of torch.export's schema, and this compiler reads version ", kSchemaVersion,
                   ". Save it with PyTorch 2.9 to 2.16, or update the compiler");
  }
  Weights weights(archive, blobs);
  for (const std::string_view kind : {"weights", "constants"}) {
    NFORGE_RETURN_IF_ERROR(weights.AddIndex(
        absl::StrCat(model.root, "data/", kind, "/", model.name, "_", kind, "_config.json")));
  }
  absl::Status status = ProgramReader(program.root()["graph_module"], weights, graph).Run();
  // What follows a malformed field is likely to be wrong too, so that fault comes first.
  NFORGE_RETURN_IF_ERROR(program.status());
  return status;
}

}  // namespace nforge::core::pt2
