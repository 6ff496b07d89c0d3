#include "core/frontend/torch/json.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nforge::core::pt2 {

Json Json::Missing(std::string_view what) const {
  if (fault_->empty()) *fault_ = absl::StrCat("expected ", what);
  return {std::nullopt, *fault_};
}

template <typename T>
std::optional<T> Json::As(std::string_view expected) const {
  T value = {};
  if (element_ && element_->get(value) == simdjson::SUCCESS) return value;
  Missing(expected);
  return std::nullopt;
}

std::optional<Json> Json::Find(std::string_view key) const {
  const auto object = As<simdjson::dom::object>("an object");
  simdjson::dom::element value;
  if (!object || object->at_key(key).get(value) != simdjson::SUCCESS || value.is_null())
    return std::nullopt;
  return Json(value, *fault_);
}

Json Json::operator[](std::string_view key) const {
  const std::optional<Json> value = Find(key);
  return value ? *value : Missing(absl::StrCat("the field ", Quoted(key)));
}

size_t Json::size() const {
  const auto array = As<simdjson::dom::array>("a list");
  return array ? array->size() : 0;
}

std::vector<Json> Json::Items() const {
  std::vector<Json> items;
  if (const auto array = As<simdjson::dom::array>("a list")) {
    items.reserve(array->size());
    for (const simdjson::dom::element item : *array) items.emplace_back(item, *fault_);
  }
  return items;
}

std::vector<std::pair<std::string_view, Json>> Json::Fields() const {
  std::vector<std::pair<std::string_view, Json>> fields;
  if (const auto object = As<simdjson::dom::object>("an object")) {
    for (const auto& [key, value] : *object) fields.emplace_back(key, Json(value, *fault_));
  }
  return fields;
}

std::pair<std::string_view, Json> Json::Variant() const {
  const auto object = As<simdjson::dom::object>("an object");
  if (!object || object->size() != 1) return {"", Missing("an object with one field")};
  return {object->begin().key(), Json(object->begin().value(), *fault_)};
}

std::string_view Json::Text() const { return As<std::string_view>("a string").value_or(""); }
int64_t Json::Int() const { return As<int64_t>("an integer").value_or(0); }
bool Json::Bool() const { return As<bool>("a boolean").value_or(false); }

double Json::Real() const {
  if (double value = 0; is_text() && absl::SimpleAtod(Text(), &value)) return value;
  return As<double>("a number").value_or(0);
}

JsonDocument::JsonDocument(std::string_view name, std::string_view text) : name_(name) {
  simdjson::dom::element root;
  if (const simdjson::error_code error =
          parser_.parse(text.data(), text.size(), /*realloc_if_needed=*/false).get(root);
      error != simdjson::SUCCESS) {
    fault_ = simdjson::error_message(error);
  } else {
    root_ = root;
  }
}

absl::Status JsonDocument::status() const {
  if (fault_.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(name_), " is not as torch.export.save writes it (", fault_,
                   "). Save the model again with PyTorch 2.9 or later"));
}

}  // namespace nforge::core::pt2
