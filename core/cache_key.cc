#include "core/cache_key.h"

#include <openssl/sha.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "absl/strings/escaping.h"
#include "core/base/status_macros.h"
#include "core/options.h"
#include "core/version.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

std::string Sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

// Every list and text is preceded by its length, so no two graphs have the same encoding.
class CanonicalEncoder {
 public:
  const std::string& bytes() const { return bytes_; }

  void Add(uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
  }

  void Add(std::string_view text) {
    Add(text.size());
    bytes_ += text;
  }

  template <typename Repeated>
  void AddAll(const Repeated& items) {
    Add(items.size());
    for (const auto& item : items) Add(item);
  }

  void Add(const v1::Node& node) {
    Add(node.name());
    Add(node.kind_case());
    AddAll(node.results());
    if (node.has_constant()) {
      // Hashing a few bytes twice would cost more than it saves.
      const std::string& data = node.constant().data();
      Add(data.size());
      Add(data.size() <= 256 ? data : Sha256(data));
    }
    Add(node.call().op());
    AddAll(node.call().arguments());
  }

  void Add(const v1::TensorType& type) {
    Add(type.data_type());
    AddAll(type.shape());
    const auto& order = type.dim_order();
    bool is_identity = order.size() == type.shape_size();
    for (int i = 0; i < order.size(); ++i) is_identity &= order[i] == i;
    if (is_identity) return Add(0);
    AddAll(order);
  }

  void Add(const v1::StateUpdate& update) {
    Add(update.state());
    Add(update.value());
  }

  void Add(const v1::Argument& argument) {
    Add(argument.name());
    Add(argument.value());
  }

  void Add(const v1::Value& value) {
    Add(value.kind_case());
    switch (value.kind_case()) {
      case v1::Value::kNode:
        return Add(value.node());
      case v1::Value::kInteger:
        return Add(value.integer());
      case v1::Value::kReal:
        return Add(std::bit_cast<uint64_t>(value.real()));
      case v1::Value::kBoolean:
        return Add(value.boolean() ? 1 : 0);
      case v1::Value::kText:
        return Add(value.text());
      case v1::Value::kDataType:
        return Add(value.data_type());
      case v1::Value::kList:
        return AddAll(value.list().items());
      case v1::Value::KIND_NOT_SET:
        return;
    }
  }

 private:
  std::string bytes_;
};

}  // namespace

absl::StatusOr<std::string> ComputeCacheKey(const v1::Graph& graph,
                                            const v1::CompileOptions& options) {
  NFORGE_ASSIGN_OR_RETURN(const v1::CompileOptions normalized, NormalizeOptions(options));
  CanonicalEncoder encoder;
  encoder.Add(kVersion);
  encoder.Add(BuildId());
  // One build serializes a message without maps in one way, and new options are covered by
  // themselves.
  encoder.Add(normalized.SerializeAsString());
  encoder.AddAll(graph.nodes());
  encoder.AddAll(graph.outputs());
  encoder.AddAll(graph.state_updates());
  return absl::BytesToHexString(Sha256(encoder.bytes()));
}

}  // namespace nforge
