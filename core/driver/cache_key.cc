#include "core/driver/cache_key.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/text.h"
#include "core/driver/options.h"
#include "core/driver/version.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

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
    Add(node.constant().overlaps());
    Add(node.keep_float() ? 1 : 0);
    Add(node.call().op());
    AddAll(node.call().arguments());
  }

  // The same whether the data is in the message or in a blob.
  void Add(const v1::Constant& constant) {
    const size_t size = constant.has_blob() ? constant.blob().size() : constant.data().size();
    // Hashing a few bytes twice would cost more than it saves.
    const bool as_digest = constant.has_blob() || size > 256;
    Add(size);
    Add(as_digest ? 1 : 0);
    if (!as_digest) return Add(constant.data());
    Add(constant.has_blob() ? constant.blob().sha256() : Sha256(constant.data()));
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

template <typename Message>
std::string Encoded(const Message& message) {
  CanonicalEncoder encoder;
  encoder.Add(message);
  return encoder.bytes();
}

}  // namespace

v1::CacheKey ComputeCacheKey(const Model& model, const v1::CompileOptions& options,
                             const v1::ConverterInfo* converter) {
  v1::CacheKey key = DigestModel(model);
  CompleteCacheKey(options, converter, key);
  return key;
}

v1::CacheKey DigestsOfFile(std::string_view sha256) {
  v1::CacheKey key;
  key.set_graph(sha256);
  return key;
}

v1::CacheKey DigestModel(const Model& model) {
  if (!model.graph) return DigestsOfFile(HexSha256(model.file.view()));
  v1::CacheKey key;
  CanonicalEncoder graph, weights, modules;
  graph.AddAll(model.graph->nodes());
  graph.AddAll(model.graph->outputs());
  graph.AddAll(model.graph->state_updates());
  graph.AddAll(model.graph->output_labels());
  graph.Add(model.graph->own_quantizer() ? 1 : 0);
  for (const v1::Node& node : model.graph->nodes()) {
    if (node.has_constant()) weights.Add(node.constant());
    modules.Add(node.origin().module());
  }
  key.set_graph(HexSha256(graph.bytes()));
  key.set_weights(HexSha256(weights.bytes()));
  key.set_modules(HexSha256(modules.bytes()));
  return key;
}

void CompleteCacheKey(const v1::CompileOptions& options, const v1::ConverterInfo* converter,
                      v1::CacheKey& key) {
  *key.mutable_options() = options;
  // What these two ask for is in the key's own field.
  v1::ConverterOptions& of_converter = *key.mutable_options()->mutable_converter();
  of_converter.clear_version();
  of_converter.clear_skip();
  if (options.has_validation()) key.mutable_options()->mutable_validation()->clear_name();
  if (options.has_calibration()) key.mutable_options()->mutable_calibration()->clear_name();
  if (options.keep_float_size() + options.keep_nodes_on_cpu_size() + options.start_at_size() +
          options.stop_at_size() ==
      0)
    key.clear_modules();
  key.set_compiler(FullVersion());
  if (converter != nullptr)
    key.set_converter(absl::StrCat(converter->version(), " (", converter->route(), ")"));
  // One build serializes a message without maps in one way, and new options are covered by
  // themselves.
  key.set_digest(HexSha256(key.SerializeAsString()));
}

std::string QuantizationKey(v1::CacheKey key) {
  const v1::CompileOptions all = key.options();
  v1::CompileOptions& options = *key.mutable_options();
  // The search for a signal to noise measures what these options make.
  if (all.has_min_snr_db()) {
    options = WithoutBudgets(all);
    options.clear_converter();
    options.clear_c_header();
    options.clear_name();
    options.clear_explain_memory();
    options.clear_report_missed_budgets();
  } else {
    options.Clear();
    options.set_target(all.target());
    options.set_quantized_io(all.quantized_io());
    options.set_per_tensor_weights(all.per_tensor_weights());
    CopyEdgeOptions(all, options);
    *options.mutable_calibration() = all.calibration();
    *options.mutable_keep_float() = all.keep_float();
    *options.mutable_states() = all.states();
  }
  key.clear_digest();
  key.clear_converter();
  return HexSha256(key.SerializeAsString());
}

GraphDifference CompareGraphs(const v1::Graph& a, const v1::Graph& b) {
  GraphDifference difference;
  for (int i = 0; i < std::min(a.nodes_size(), b.nodes_size()); ++i) {
    const v1::Node &left = a.nodes(i), &right = b.nodes(i);
    if (Encoded(left) != Encoded(right)) {
      difference.nodes.push_back(
          left.name() == right.name()
              ? Quoted(left.name())
              : absl::StrCat(Quoted(left.name()), " / ", Quoted(right.name())));
    } else if (left.has_constant() && Encoded(left.constant()) != Encoded(right.constant())) {
      difference.constants.push_back(Quoted(left.name()));
    }
  }
  return difference;
}

}  // namespace nforge::core
