#ifndef NFORGE_CORE_FRONTEND_TORCH_JSON_H_
#define NFORGE_CORE_FRONTEND_TORCH_JSON_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "simdjson.h"

namespace nforge::core::pt2 {

// A value of a JSON document. Asking for what is not there gives an empty answer and marks the
// document as malformed, so that a reader checks once instead of at every step.
class Json {
 public:
  Json(std::optional<simdjson::dom::element> element, std::string& fault)
      : element_(element), fault_(&fault) {}

  // Nothing if the field is absent or null.
  std::optional<Json> Find(std::string_view key) const;
  Json operator[](std::string_view key) const;

  std::vector<Json> Items() const;
  std::vector<std::pair<std::string_view, Json>> Fields() const;
  // torch.export writes a union as an object with one field.
  std::pair<std::string_view, Json> Variant() const;

  bool is_text() const { return element_ && element_->is_string(); }
  bool is_list() const { return element_ && element_->is_array(); }
  // Of a list.
  size_t size() const;

  std::string_view Text() const;
  int64_t Int() const;
  bool Bool() const;
  // Also "Infinity", "-Infinity" and "NaN".
  double Real() const;

 private:
  template <typename T>
  std::optional<T> As(std::string_view expected) const;
  Json Missing(std::string_view what) const;

  std::optional<simdjson::dom::element> element_;
  std::string* fault_;
};

class JsonDocument {
 public:
  // The parser reads up to this many bytes past the end of the text.
  static constexpr size_t kPadding = simdjson::SIMDJSON_PADDING;

  JsonDocument(std::string_view name, std::string_view text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  Json root() { return {root_, fault_}; }
  // The first fault in parsing or reading.
  absl::Status status() const;

 private:
  std::string name_;
  std::string fault_;
  simdjson::dom::parser parser_;
  std::optional<simdjson::dom::element> root_;
};

}  // namespace nforge::core::pt2

#endif  // NFORGE_CORE_FRONTEND_TORCH_JSON_H_
