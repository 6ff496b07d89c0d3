#include "host/documents/manifest.h"

#include "google/protobuf/json/json.h"

namespace nforge {

std::string ToJson(const google::protobuf::Message& message, bool indented) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = indented;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  // It fails only for message types that ours do not have.
  google::protobuf::json::MessageToJsonString(message, &json, options).IgnoreError();
  return json;
}

}  // namespace nforge
