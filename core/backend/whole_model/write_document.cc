#include "core/backend/whole_model/write_document.h"

#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/base/cost_limit.h"
#include "core/litert/attachments.h"

namespace nforge::core::whole {
namespace {

using flatbuffers::Offset;
using litert::Document;

constexpr uint32_t kSchemaVersion = 3;
// Kernels load constants with vector instructions.
constexpr size_t kBufferAlignment = 16;

template <typename Items, typename Write>
auto WriteEach(flatbuffers::FlatBufferBuilder& builder, const Items& items, Write write) {
  std::vector<decltype(write(items.front()))> written;
  written.reserve(items.size());
  for (const auto& item : items) written.push_back(write(item));
  return builder.CreateVector(written);
}

class DocumentWriter {
 public:
  explicit DocumentWriter(const Document& document) : document_(document) {}

  absl::StatusOr<SharedBytes> Run() && {
    const size_t most = NumberBuffers();
    if (most >= FLATBUFFERS_MAX_BUFFER_SIZE)
      return absl::ResourceExhaustedError(
          "the model is over the 2 GiB that a .tflite file can hold");
    CostLimit::Keep(static_cast<int64_t>(most));
    builder_ = flatbuffers::FlatBufferBuilder(most);
    // A flatbuffer is built backwards, so this puts the weights after all that describes them.
    const auto buffers =
        WriteEach(builder_, buffers_, [this](std::string_view data) { return WriteBuffer(data); });
    const auto subgraphs = WriteEach(builder_, document_.subgraphs,
                                     [this](const auto& graph) { return WriteSubgraph(graph); });
    const auto codes = builder_.CreateVector(codes_);
    const auto metadata = WriteEach(builder_, document_.metadata, [this](const auto& entry) {
      return litert::CreateMetadata(builder_, builder_.CreateString(entry.first),
                                    BufferOf(entry.second));
    });
    const auto signatures =
        WriteEach(builder_, document_.signatures,
                  [this](const auto& signature) { return WriteSignature(signature); });
    const auto description = builder_.CreateString(document_.description);
    litert::FinishModelBuffer(
        builder_, litert::CreateModel(builder_, kSchemaVersion, codes, subgraphs, description,
                                      buffers, metadata, signatures));

    auto owner = std::make_shared<flatbuffers::DetachedBuffer>(builder_.Release());
    const std::string_view file(reinterpret_cast<const char*>(owner->data()), owner->size());
    if (document_.attachments.size() == 0) return SharedBytes(std::move(owner), file);
    return SharedBytes(std::string(file) + litert::MoveAttachments(document_.attachments.view(),
                                                                   document_.attachments_offset,
                                                                   file.size()));
  }

 private:
  // Returns a bound on the file's size.
  size_t NumberBuffers() {
    size_t bytes = 1024 + document_.description.size();
    const auto add = [&](const SharedBytes& data) {
      const auto [entry, is_new] =
          by_place_.try_emplace(std::pair(static_cast<const void*>(data.data()), data.size()));
      if (!is_new) return;
      CostLimit::Use(static_cast<int64_t>(data.size()));
      entry->second = by_content_.try_emplace(data.view(), buffers_.size()).first->second;
      if (entry->second < buffers_.size()) return;
      buffers_.push_back(data.view());
      bytes += 64 + data.size();
    };
    add({});  // Buffer 0 is the empty one.
    for (const Document::Subgraph& graph : document_.subgraphs) {
      bytes += 128 + graph.name.size() + 4 * (graph.inputs.size() + graph.outputs.size());
      for (const Document::Tensor& tensor : graph.tensors) {
        add(tensor.data);
        bytes += 160 + tensor.name.size() + 4 * (tensor.shape.size() + tensor.open_shape.size()) +
                 12 * tensor.scales.size();
      }
      for (const Document::Operator& op : graph.operators) {
        bytes += 192 + op.options.bytes.size() + op.custom_code.size() + op.custom_options.size() +
                 4 * (op.inputs.size() + op.outputs.size() + op.intermediates.size());
      }
    }
    for (const auto& [name, data] : document_.metadata) {
      add(data);
      bytes += 64 + name.size();
    }
    for (const Document::Signature& signature : document_.signatures) {
      bytes += 96 + signature.key.size();
      for (const auto* ports : {&signature.inputs, &signature.outputs}) {
        for (const auto& [name, tensor] : *ports) bytes += 48 + name.size();
      }
    }
    return bytes;
  }

  uint32_t BufferOf(const SharedBytes& data) const {
    return by_place_.at(std::pair(static_cast<const void*>(data.data()), data.size()));
  }

  Offset<flatbuffers::Vector<uint8_t>> WriteBytes(std::string_view bytes) {
    if (bytes.empty()) return 0;
    builder_.ForceVectorAlignment(bytes.size(), 1, kBufferAlignment);
    return builder_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }

  Offset<litert::Buffer> WriteBuffer(std::string_view data) {
    return litert::CreateBuffer(builder_, WriteBytes(data));
  }

  Offset<flatbuffers::Vector<int32_t>> WriteShape(const Shape& shape) {
    return builder_.CreateVectorScalarCast<int32_t>(shape.data(), shape.size());
  }

  Offset<litert::SubGraph> WriteSubgraph(const Document::Subgraph& graph) {
    const auto tensors = WriteEach(builder_, graph.tensors,
                                   [this](const auto& tensor) { return WriteTensor(tensor); });
    const auto operators =
        WriteEach(builder_, graph.operators, [this](const auto& op) { return WriteOperator(op); });
    const auto inputs = builder_.CreateVector(graph.inputs),
               outputs = builder_.CreateVector(graph.outputs);
    return litert::CreateSubGraph(builder_, tensors, inputs, outputs, operators,
                                  builder_.CreateString(graph.name));
  }

  Offset<litert::Tensor> WriteTensor(const Document::Tensor& tensor) {
    Offset<litert::Quantization> quantization;
    if (!tensor.scales.empty()) {
      // Weights and biases with as many channels share their zeros, and equal scales are shared
      // too.
      auto& zero_points = zero_points_[tensor.zero_points];
      if (zero_points.IsNull()) zero_points = builder_.CreateVector(tensor.zero_points);
      auto& scales = scales_[{reinterpret_cast<const char*>(tensor.scales.data()),
                              tensor.scales.size() * sizeof(float)}];
      if (scales.IsNull()) scales = builder_.CreateVector(tensor.scales);
      quantization =
          litert::CreateQuantization(builder_, scales, zero_points, 0, tensor.channel_axis);
    }
    const auto shape = WriteShape(tensor.shape),
               open_shape = tensor.open_shape.empty() ? 0 : WriteShape(tensor.open_shape);
    return litert::CreateTensor(builder_, shape, tensor.type, BufferOf(tensor.data),
                                builder_.CreateString(tensor.name), quantization,
                                tensor.is_variable, 0, open_shape);
  }

  // A flatbuffer means the same wherever it lies, so the operator can point at its root.
  Offset<void> WriteOptions(const std::string& table) {
    if (table.empty()) return 0;
    Offset<void>& root = options_[table];
    if (root.IsNull()) {
      builder_.PreAlign(table.size(), sizeof(uint64_t));
      builder_.PushBytes(reinterpret_cast<const uint8_t*>(table.data()), table.size());
      root = builder_.GetSize() - flatbuffers::ReadScalar<uint32_t>(table.data());
    }
    return root;
  }

  Offset<litert::Operator> WriteOperator(const Document::Operator& op) {
    const auto [code, is_new] =
        code_numbers_.try_emplace(std::tuple(op.code, op.version, op.custom_code), codes_.size());
    if (is_new) {
      const auto custom = op.custom_code.empty() ? 0 : builder_.CreateString(op.custom_code);
      codes_.push_back(litert::CreateOperatorCode(
          builder_, static_cast<int8_t>(std::min(static_cast<int>(op.code), 127)), custom,
          op.version, op.code));
    }
    const auto inputs = builder_.CreateVector(op.inputs),
               outputs = builder_.CreateVector(op.outputs);
    const auto intermediates =
        op.intermediates.empty() ? 0 : builder_.CreateVector(op.intermediates);
    const Offset<void> options = WriteOptions(op.options.bytes);
    return litert::CreateOperator(builder_, code->second, inputs, outputs, op.options.type, options,
                                  WriteBytes(op.custom_options), 0, 0, intermediates);
  }

  Offset<litert::Signature> WriteSignature(const Document::Signature& signature) {
    const auto write = [this](const auto& port) {
      return litert::CreateNamedPort(builder_, builder_.CreateString(port.first), port.second);
    };
    const auto inputs = WriteEach(builder_, signature.inputs, write),
               outputs = WriteEach(builder_, signature.outputs, write);
    return litert::CreateSignature(builder_, inputs, outputs, builder_.CreateString(signature.key),
                                   signature.subgraph);
  }

  const Document& document_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<std::string_view> buffers_;
  absl::flat_hash_map<std::pair<const void*, size_t>, uint32_t> by_place_;
  absl::flat_hash_map<std::string_view, uint32_t> by_content_;
  absl::flat_hash_map<std::vector<int64_t>, Offset<flatbuffers::Vector<int64_t>>> zero_points_;
  absl::flat_hash_map<std::string_view, Offset<flatbuffers::Vector<float>>> scales_;
  absl::flat_hash_map<std::string_view, Offset<void>> options_;
  std::map<std::tuple<litert::Builtin, int, std::string>, uint32_t> code_numbers_;
  std::vector<Offset<litert::OperatorCode>> codes_;
};

}  // namespace

absl::StatusOr<SharedBytes> WriteDocument(const Document& document) {
  return DocumentWriter(document).Run();
}

}  // namespace nforge::core::whole
