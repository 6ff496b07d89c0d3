#include "core/frontend/torch/output_labels.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nforge::core::pt2 {
namespace {

// Each value's label repeats the path to it, so the path must be bounded.
constexpr size_t kMaxLabelBytes = 200;
// That is about a thousand outputs. A larger tree gives no labels, so that they cost next to
// nothing.
constexpr size_t kMaxTreeBytes = size_t{64} << 10;

// PyTorch puts JSON into the strings of its JSON.
JsonDocument NestedDocument(std::string_view text) {
  const simdjson::padded_string padded(text);
  return {"", std::string_view(padded)};
}

// Empty unless there are `count`.
std::vector<std::string> Texts(const Json& list, size_t count) {
  std::vector<std::string> texts;
  if (list.size() != count) return texts;
  for (const Json& item : list.Items())
    texts.push_back(item.is_text() ? Printable(item.Text(), kMaxLabelBytes)
                                   : absl::StrCat(item.Int()));
  return texts;
}

// The keys of a dict, or the fields of a named tuple or a dataclass. Empty for anything else.
std::vector<std::string> KeysOf(const Json& spec, size_t count, const Json& module) {
  const std::optional<Json> context = spec.Find("context");
  if (!context || !context->is_text()) return {};
  if (const std::optional<Json> tuples = module.Find("treespec_namedtuple_fields")) {
    if (const std::optional<Json> fields = tuples->Find(context->Text()))
      return Texts((*fields)["field_names"], count);
  }
  JsonDocument document = NestedDocument(context->Text());
  const std::vector<Json> items = document.root().Items();
  // A dataclass has a second list, of the fields that are None.
  std::vector<std::string> keys =
      Texts(!items.empty() && items[0].is_list() ? items[0] : document.root(), count);
  return document.status().ok() ? keys : std::vector<std::string>();
}

void AddLabels(const Json& spec, const Json& module, const std::string& path,
               std::vector<std::string>& labels) {
  if (!spec.Find("type")) return labels.push_back(path.empty() ? "output" : path);
  const std::vector<Json> children = spec["children_spec"].Items();
  const std::vector<std::string> keys = KeysOf(spec, children.size(), module);
  for (size_t i = 0; i < children.size(); ++i) {
    const std::string key =
        keys.size() == children.size() ? keys[i] : absl::StrCat(path.empty() ? "output_" : "", i);
    AddLabels(children[i], module,
              Printable(path.empty() ? key : absl::StrCat(path, ".", key), kMaxLabelBytes), labels);
  }
}

}  // namespace

std::vector<std::string> ReadOutputLabels(const Json& module) {
  const std::optional<Json> listed = module.Find("module_call_graph");
  const std::vector<Json> calls = listed ? listed->Items() : std::vector<Json>();
  const std::optional<Json> signature = calls.empty() ? std::nullopt : calls[0].Find("signature");
  if (!signature || (*signature)["out_spec"].Text().size() > kMaxTreeBytes) return {};
  // The protocol's version, and the tree.
  JsonDocument spec = NestedDocument((*signature)["out_spec"].Text());
  const std::vector<Json> parts = spec.root().Items();
  std::vector<std::string> labels;
  if (parts.size() == 2) AddLabels(parts[1], module, "", labels);
  return spec.status().ok() ? labels : std::vector<std::string>();
}

}  // namespace nforge::core::pt2
