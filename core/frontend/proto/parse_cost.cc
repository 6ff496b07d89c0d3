#include "core/frontend/proto/parse_cost.h"

#include <algorithm>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace nforge::core {
namespace {

namespace protobuf = google::protobuf;
using protobuf::internal::WireFormatLite;

constexpr uint64_t kMessageBytes = 80;
constexpr uint64_t kFieldBytes = 24;
// The parser's own limit.
constexpr int kMaxDepth = 100;

uint64_t Walk(std::string_view wire, const protobuf::Descriptor& type, int depth) {
  protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(wire.data()),
                                       static_cast<int>(wire.size()));
  uint64_t cost = kMessageBytes;
  // It stops where the parser will. A group's marks are passed over, so its fields count too.
  while (const uint32_t tag = input.ReadTag()) {
    cost += kFieldBytes;
    const WireFormatLite::WireType kind = WireFormatLite::GetTagWireType(tag);
    if (kind == WireFormatLite::WIRETYPE_START_GROUP || kind == WireFormatLite::WIRETYPE_END_GROUP)
      continue;
    if (kind != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&input, tag)) break;
      continue;
    }
    uint32_t size = 0;
    if (!input.ReadVarint32(&size)) break;
    const std::string_view content = wire.substr(input.CurrentPosition(), size);
    const protobuf::FieldDescriptor* field =
        type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr && depth < kMaxDepth)
      cost += Walk(content, *field->message_type(), depth + 1);
    if (field != nullptr && field->is_packable()) cost += 8 * content.size();
    input.Skip(static_cast<int>(content.size()));
  }
  return cost;
}

}  // namespace

uint64_t ParseCost(std::string_view wire, const protobuf::Descriptor& type) {
  return Walk(wire, type, 0);
}

uint64_t ParseCostOfText(std::string_view file) {
  const auto count = [file](char c) { return static_cast<uint64_t>(std::ranges::count(file, c)); };
  return file.size() + kMessageBytes * (count('{') + count('<')) +
         kFieldBytes * (count(':') + count(','));
}

}  // namespace nforge::core
