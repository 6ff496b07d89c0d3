#include "core/litert/document.h"

#include <algorithm>
#include <cstring>

#include "core/base/cost_limit.h"
#include "core/base/refusal.h"
#include "core/base/text.h"
#include "core/litert/attachments.h"

namespace nforge::core::litert {
namespace {

using flatbuffers::GetStringView;
using flatbuffers::VectorLength;

constexpr std::pair<TensorType, DataType> kTypes[] = {
    {TensorType::FLOAT32, DataType::kFloat32}, {TensorType::FLOAT16, DataType::kFloat16},
    {TensorType::FLOAT64, DataType::kFloat64}, {TensorType::BFLOAT16, DataType::kBfloat16},
    {TensorType::INT8, DataType::kInt8},       {TensorType::UINT8, DataType::kUint8},
    {TensorType::INT16, DataType::kInt16},     {TensorType::INT32, DataType::kInt32},
    {TensorType::INT64, DataType::kInt64},     {TensorType::BOOL, DataType::kBool}};

// Tables may share a vector or a string, so a small file could unfold without bound if copies were
// not charged.
template <typename Container, typename T>
Container Copy(const flatbuffers::Vector<T>* items) {
  CostLimit::Keep(VectorLength(items), sizeof(typename Container::value_type));
  Container copy(VectorLength(items));
  for (size_t i = 0; i < copy.size(); ++i) {
    // Old writers align 64-bit numbers to 4 bytes only.
    T item = {};
    std::memcpy(&item, items->Data() + i * sizeof item, sizeof item);
    copy[i] = item;
  }
  return copy;
}

std::string Copy(const flatbuffers::String* text) {
  CostLimit::Keep(std::ssize(GetStringView(text)));
  return std::string(GetStringView(text));
}

template <typename T, typename Visit>
void ForEach(const flatbuffers::Vector<flatbuffers::Offset<T>>* tables, const Visit& visit) {
  CostLimit::Keep(VectorLength(tables), 256);
  for (size_t i = 0; i < VectorLength(tables); ++i) visit(*tables->Get(i));
}

class DocumentReader {
 public:
  explicit DocumentReader(const SharedBytes& file) : file_(file), model_(*GetModel(file.data())) {}

  Document Run() && {
    ForEach(model_.subgraphs(), [this](const SubGraph& graph) { ReadSubgraph(graph); });
    Require(!document_.subgraphs.empty(), "it has no subgraph");
    ForEach(model_.signatures(), [this](const Signature& signature) { ReadSignature(signature); });
    ForEach(model_.metadata(), [this](const Metadata& entry) {
      document_.metadata.emplace_back(Copy(entry.name()), DataOf(entry.buffer()));
      if (document_.metadata.back().first == "COMPRESSION_METADATA")
        document_.lost = "compressed tensors";
    });
    document_.description = Copy(model_.description());
    if (const std::optional<size_t> first = FindAttachments(file_.view())) {
      document_.attachments = file_.Slice(*first);
      document_.attachments_offset = *first;
    }
    return std::move(document_);
  }

 private:
  size_t OffsetOf(const void* place) const {
    return static_cast<const char*>(place) - file_.data();
  }

  SharedBytes Bytes(const flatbuffers::Vector<uint8_t>* bytes) const {
    return bytes == nullptr ? SharedBytes() : file_.Slice(OffsetOf(bytes->data()), bytes->size());
  }

  SharedBytes DataOf(uint32_t index) {
    Require(index == 0 || index < VectorLength(model_.buffers()), "buffer ", index,
            " does not exist");
    if (VectorLength(model_.buffers()) == 0) return {};
    const Buffer& buffer = *model_.buffers()->Get(index);
    if (buffer.external_offset() > 1) document_.lost = "constants outside the flatbuffer";
    return Bytes(buffer.data());
  }

  void ReadSubgraph(const SubGraph& graph) {
    Document::Subgraph& out = document_.subgraphs.emplace_back();
    out.name = Copy(graph.name());
    ForEach(graph.tensors(),
            [&](const Tensor& tensor) { out.tensors.push_back(ReadTensor(tensor)); });
    ForEach(graph.operators(),
            [&](const Operator& op) { out.operators.push_back(ReadOperator(op)); });
    out.inputs = ReadIndices(graph.inputs());
    out.outputs = ReadIndices(graph.outputs());
  }

  Document::Tensor ReadTensor(const Tensor& tensor) {
    Document::Tensor out = {.name = Copy(tensor.name()),
                            .type = tensor.type(),
                            .shape = Copy<Shape>(tensor.shape()),
                            .data = DataOf(tensor.buffer()),
                            .is_variable = tensor.is_variable(),
                            .open_shape = Copy<Shape>(tensor.shape_signature())};
    if (tensor.sparsity() != nullptr) document_.lost = "sparse tensors";
    if (VectorLength(tensor.variant_tensors()) > 0) document_.lost = "variant tensors";
    if (tensor.external_buffer() != 0) document_.lost = "constants outside the flatbuffer";
    if (const Quantization* quantization = tensor.quantization()) {
      if (quantization->details_type() != 0) document_.lost = "a custom or blockwise quantization";
      out.scales = Copy<std::vector<float>>(quantization->scale());
      out.zero_points = Copy<std::vector<int64_t>>(quantization->zero_point());
      out.zero_points.resize(out.scales.size(), out.zero_points.empty() ? 0 : out.zero_points[0]);
      out.channel_axis = quantization->quantized_dimension();
    }
    return out;
  }

  std::vector<int> ReadIndices(const flatbuffers::Vector<int32_t>* indices, int least = 0) const {
    std::vector<int> copy = Copy<std::vector<int>>(indices);
    for (const int index : copy)
      Require(index >= least && index < std::ssize(document_.subgraphs.back().tensors), "tensor ",
              index, " does not exist");
    return copy;
  }

  Document::Operator ReadOperator(const Operator& op) {
    Require(op.opcode_index() < VectorLength(model_.operator_codes()), "an operator has no code");
    const OperatorCode& code = *model_.operator_codes()->Get(op.opcode_index());
    if (op.later_options_type() != 0 || op.external_options_offset() > 1)
      document_.lost = "StableHLO operators, or options outside the flatbuffer";
    CostLimit::Keep(VectorLength(op.custom_options()));
    return {.code = std::max(code.code(), static_cast<Builtin>(code.short_code())),
            .inputs = ReadIndices(op.inputs(), -1),
            .outputs = ReadIndices(op.outputs()),
            .options = ReadOptions(op),
            .version = code.version(),
            .custom_code = Copy(code.custom_code()),
            .custom_options = Bytes(op.custom_options()).view(),
            .intermediates = ReadIndices(op.intermediates())};
  }

  Document::OptionsTable ReadOptions(const Operator& op) {
    using Table = Document::OptionsTable;
    const Options type = op.options_type();
    if (type == Options::NONE || op.options() == nullptr) return {};
    if (const ReshapeOptions* reshape = op.options_as_Reshape()) {
      const auto sizes = Copy<std::vector<int32_t>>(reshape->new_shape());
      return Table::Make(type, CreateReshapeOptionsDirect,
                         reshape->new_shape() != nullptr ? &sizes : nullptr);
    }
    if (const SqueezeOptions* squeeze = op.options_as_Squeeze()) {
      const auto axes = Copy<std::vector<int32_t>>(squeeze->axes());
      return Table::Make(type, CreateSqueezeOptionsDirect, &axes);
    }
    if (const VariableOptions* variable = op.options_as_Variable()) {
      const std::string container = Copy(variable->container()), name = Copy(variable->name());
      return Table::Make(type, CreateVariableOptionsDirect,
                         variable->container() != nullptr ? container.c_str() : nullptr,
                         name.c_str());
    }
    if (type == Options::ConcatEmbeddings || type == Options::Bucketize || type > Options::MAX) {
      document_.lost = "an operator whose options are not known";
      return {};
    }
    return {type, CopyTableOfNumbers(OffsetOf(op.options()))};
  }

  template <typename T>
  T NumberAt(size_t offset) const {
    Require(offset < file_.size() && file_.size() - offset >= sizeof(T),
            "a table of options lies outside the file");
    T value = 0;
    std::memcpy(&value, file_.data() + offset, sizeof value);
    return value;
  }

  // The root's offset, the vtable, and the table with its alignment. The verifier has not seen a
  // table that the schema lacks.
  std::string CopyTableOfNumbers(size_t table) const {
    const size_t vtable = table - NumberAt<int32_t>(table);
    const size_t vtable_bytes = NumberAt<uint16_t>(vtable),
                 table_bytes = NumberAt<uint16_t>(vtable + 2);
    Require(table % 4 == 0 && vtable_bytes >= 4 && vtable_bytes % 2 == 0 && table_bytes >= 4,
            "a table of options is damaged");
    for (size_t field = 4; field < vtable_bytes; field += 2)
      Require(NumberAt<uint16_t>(vtable + field) < table_bytes, "an option lies outside its table");
    const size_t start = (4 + vtable_bytes + 7) / 8 * 8 + table % 8;
    // A field that starts in the table may be read whole.
    CostLimit::Keep(static_cast<int64_t>(start + table_bytes + 16));
    std::string bytes((start + table_bytes + 15) / 8 * 8, '\0');
    file_.view().copy(&bytes[4], vtable_bytes, vtable);
    file_.view().copy(&bytes[start], table_bytes, table);
    flatbuffers::WriteScalar<uint32_t>(bytes.data(), start);
    flatbuffers::WriteScalar<uint32_t>(&bytes[start], start - 4);
    return bytes;
  }

  void ReadSignature(const Signature& signature) {
    Require(signature.subgraph() < document_.subgraphs.size(), "a signature has no subgraph");
    const auto read = [&](const auto* ports) {
      Document::Signature::Ports out;
      ForEach(ports, [&](const NamedPort& port) {
        Require(port.tensor() < document_.subgraphs[signature.subgraph()].tensors.size(),
                "a signature names no tensor");
        out.emplace_back(Copy(port.name()), port.tensor());
      });
      return out;
    };
    document_.signatures.push_back({Copy(signature.key()), static_cast<int>(signature.subgraph()),
                                    read(signature.inputs()), read(signature.outputs())});
  }

  const SharedBytes& file_;
  const Model& model_;
  Document document_;
};

}  // namespace

std::string Document::Operator::name() const {
  if (code == Builtin::CUSTOM) return Printable(custom_code, 100);
  const std::string_view known = EnumNameBuiltin(code);
  return known.empty() ? absl::StrCat("BUILTIN_", static_cast<int>(code)) : std::string(known);
}

absl::StatusOr<Document> ReadDocument(const SharedBytes& file) try {
  Require(file.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "it is over 2 GiB");
  flatbuffers::Verifier::Options options;
  options.max_tables = 16'000'000;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()), file.size(),
                                 options);
  Require(VerifyModelBuffer(verifier), "it is truncated, damaged or something else");
  return DocumentReader(file).Run();
} catch (const Refusal& refusal) {
  return absl::InvalidArgumentError(absl::StrCat("not a valid LiteRT model: ", refusal.what()));
}

DataType DataTypeOf(TensorType type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<TensorType, DataType>::first);
  return found == std::end(kTypes) ? DataType::kUnspecified : found->second;
}

TensorType TensorTypeOf(DataType type) {
  return std::ranges::find(kTypes, type, &std::pair<TensorType, DataType>::second)->first;
}

}  // namespace nforge::core::litert
