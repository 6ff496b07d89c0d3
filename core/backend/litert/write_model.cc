#include "core/backend/litert/write_model.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/cost_limit.h"
#include "core/base/text.h"
#include "core/litert/encode_operator.h"

namespace nforge::core::litert {
namespace {

using flatbuffers::Offset;
using ir::TensorId;

constexpr uint32_t kSchemaVersion = 3;
// Kernels load constants with vector instructions.
constexpr size_t kBufferAlignment = 16;
constexpr size_t kMaxModelBytes = FLATBUFFERS_MAX_BUFFER_SIZE - 1024;

// Finds equal constants. Real weights differ in their first bytes, so few are hashed whole.
class BufferIndex {
 public:
  // That of an earlier one, or else `number`.
  uint32_t FindOrAdd(std::string_view bytes, uint32_t number) {
    const auto [first, is_new] =
        by_start_.try_emplace(std::pair(bytes.size(), bytes.substr(0, 64)), bytes, number);
    if (is_new || first->second.first == bytes) return first->second.second;
    return others_.try_emplace(bytes, number).first->second;
  }

 private:
  absl::flat_hash_map<std::pair<size_t, std::string_view>, std::pair<std::string_view, uint32_t>>
      by_start_;
  absl::flat_hash_map<std::string_view, uint32_t> others_;
};

class ModelWriter {
 public:
  ModelWriter(ir::Program program, const Graph& graph)
      : model_(std::move(program)), graph_(graph) {}

  absl::StatusOr<WrittenModel> Run() && {
    for (ir::Op& op : model_.ops) AddAttributeOperands(model_, op);
    CollectTensors();
    CostLimit::Keep(static_cast<int64_t>(table_bytes_ + constant_bytes_));
    // Pages that are never written cost nothing, so room for every constant is cheap.
    builder_ =
        flatbuffers::FlatBufferBuilder(std::min(table_bytes_ + constant_bytes_, kMaxModelBytes));
    // A flatbuffer is built backwards, so this puts the weights after all that describes them.
    if (!WriteConstants()) {
      return absl::ResourceExhaustedError(
          "a partition is over the 2 GiB that a LiteRT model can hold");
    }
    const auto buffers = builder_.CreateVector(buffers_);
    const Offset<SubGraph> subgraph = WriteSubgraph();
    std::vector<Offset<OperatorCode>> codes;
    codes.reserve(builtins_.size());
    for (const Builtin code : builtins_) {
      // Version 1 throughout, as in the models that NXP's tests convert.
      codes.push_back(CreateOperatorCode(
          builder_, static_cast<int8_t>(std::min(static_cast<int>(code), 127)), 0, 1, code));
    }
    const auto code_list = builder_.CreateVector(codes);
    const auto subgraphs = builder_.CreateVector(&subgraph, 1);
    const auto description = builder_.CreateString("Neutron Forge");
    FinishModelBuffer(builder_, CreateModel(builder_, kSchemaVersion, code_list, subgraphs,
                                            description, buffers));

    auto owner = std::make_shared<flatbuffers::DetachedBuffer>(builder_.Release());
    const std::string_view view(reinterpret_cast<const char*>(owner->data()), owner->size());
    result_.bytes = SharedBytes(std::move(owner), view);
    result_.tensor_indices = std::move(index_);
    return std::move(result_);
  }

 private:
  struct Entry {
    TensorId id;
    std::string name;
    // The first operator that uses it.
    size_t layer = 0;
    uint32_t buffer = 0;
    // The first entry that is a view of the same stored values.
    size_t original = 0;
  };

  // Numbers the tensors that are in use, and bounds the size of the model.
  void CollectTensors() {
    index_.assign(model_.tensors.size(), -1);
    for (const std::vector<ir::Port>* ports : {&model_.inputs, &model_.outputs}) {
      for (const ir::Port& port : *ports) Collect(port.tensor, std::string(graph_[port.node].name));
    }
    for (const ir::Op& op : model_.ops) {
      for (const TensorId input : op.inputs) {
        if (index_[input] < 0) Collect(input, absl::StrCat("#", entries_.size()));
      }
      if (index_[op.output] < 0)
        Collect(op.output, absl::StrCat(NameFor(op.source), "#", entries_.size()));
      result_.layers.push_back({EnumNameBuiltin(BuiltinOf(model_, op))});
      table_bytes_ += 160 + 4 * op.inputs.size();
    }
  }

  // A layer in strips has hundreds of tensors, so only its first few carry all of a long name.
  std::string NameFor(NodeId node) {
    constexpr size_t kShortBytes = 12;
    constexpr int kWholeNames = 4;
    const std::string_view name = graph_[node].name;
    if (name.size() <= kShortBytes || ++named_[node] <= kWholeNames) return std::string(name);
    return AsUtf8(name.substr(name.size() - kShortBytes));
  }

  void Collect(TensorId id, std::string name) {
    index_[id] = static_cast<int32_t>(entries_.size());
    // The name is in the model, and in the report.
    CostLimit::Keep(std::ssize(name), 2);
    table_bytes_ += 200 + name.size();
    entries_.push_back({id, std::move(name), result_.layers.size()});
    const ir::Constant* constant = model_.constant(id);
    if (constant == nullptr) return;
    if (constant->quantization() != nullptr)
      table_bytes_ += 12 * constant->quantization()->scales.size();
    const auto [first, is_new] = views_.try_emplace(constant->ViewKey(), entries_.size() - 1);
    entries_.back().original = first->second;
    if (is_new) constant_bytes_ += constant->bytes();
  }

  // Lays each constant out in the model itself, and takes it back if an equal one is there.
  bool WriteConstants() {
    buffers_ = {CreateBuffer(builder_)};  // Buffer 0 is the empty one.
    BufferIndex index;
    for (Entry& entry : entries_) {
      const ir::Constant* constant = model_.constant(entry.id);
      if (constant == nullptr) continue;
      if (const Entry& original = entries_[entry.original]; &original != &entry) {
        entry.buffer = original.buffer;
        continue;
      }
      const size_t before = builder_.GetSize(), size = constant->bytes();
      if (before + size + table_bytes_ > kMaxModelBytes) return false;
      builder_.ForceVectorAlignment(size, 1, kBufferAlignment);
      uint8_t* stored = nullptr;
      const auto data = builder_.CreateUninitializedVector(size, &stored);
      char* bytes = reinterpret_cast<char*>(stored);
      constant->CopyRowMajor(bytes);
      entry.buffer = index.FindOrAdd({bytes, size}, buffers_.size());
      if (entry.buffer == buffers_.size()) {
        buffers_.push_back(CreateBuffer(builder_, data));
        result_.layers[entry.layer].constant_bytes += constant->bytes();
      } else {
        builder_.PopBytes(builder_.GetSize() - before);
      }
    }
    return table_bytes_ <= kMaxModelBytes;
  }

  Offset<SubGraph> WriteSubgraph() {
    std::vector<Offset<Tensor>> tensors;
    tensors.reserve(entries_.size());
    for (const Entry& entry : entries_) tensors.push_back(WriteTensor(entry));
    std::vector<Offset<Operator>> operators;
    operators.reserve(model_.ops.size());
    for (const ir::Op& op : model_.ops) operators.push_back(WriteOperator(op));
    std::vector<int32_t> inputs, outputs;
    for (const ir::Port& port : model_.inputs) inputs.push_back(index_[port.tensor]);
    for (const ir::Port& port : model_.outputs) outputs.push_back(index_[port.tensor]);
    return CreateSubGraphDirect(builder_, &tensors, &inputs, &outputs, &operators, "main");
  }

  Offset<Tensor> WriteTensor(const Entry& entry) {
    const ir::Tensor& tensor = model_.tensors[entry.id];
    const bool is_int32 = tensor.constant && tensor.constant->type() == DataType::kInt32;
    const Offset<Quantization> quantization = WriteQuantization(tensor);
    const auto name = builder_.CreateString(entry.name);
    const auto shape =
        builder_.CreateVectorScalarCast<int32_t>(tensor.shape.data(), tensor.shape.size());
    return CreateTensor(builder_, shape, is_int32 ? TensorType::INT32 : TensorType::INT8,
                        entry.buffer, name, quantization);
  }

  Offset<Quantization> WriteQuantization(const ir::Tensor& tensor) {
    if (tensor.quant) {
      const int64_t zero_point = tensor.quant->zero_point;
      const auto scales = builder_.CreateVector(&tensor.quant->scale, 1);
      return CreateQuantization(builder_, scales, builder_.CreateVector(&zero_point, 1));
    }
    const ir::ChannelQuant* channels = tensor.constant->quantization();
    if (channels == nullptr) return 0;
    // Weights and biases are symmetric, so all with the same number of channels share their zeros.
    auto& zeros = zero_points_[channels->scales.size()];
    if (zeros.IsNull())
      zeros = builder_.CreateVector(std::vector<int64_t>(channels->scales.size()));
    return CreateQuantization(builder_, builder_.CreateVector(channels->scales), zeros,
                              /*details_type=*/0, std::max(tensor.constant->channel_axis(), 0));
  }

  Offset<Operator> WriteOperator(const ir::Op& op) {
    const Builtin builtin = BuiltinOf(model_, op);
    const auto code =
        static_cast<uint32_t>(std::ranges::find(builtins_, builtin) - builtins_.begin());
    if (code == builtins_.size()) builtins_.push_back(builtin);
    absl::InlinedVector<int32_t, 4> operands;
    for (const TensorId input : op.inputs) operands.push_back(index_[input]);
    const auto inputs = builder_.CreateVector(operands.data(), operands.size());
    const auto outputs = builder_.CreateVector(&index_[op.output], 1);
    const auto [type, options] = EncodeOptions(builder_, model_, op);
    return CreateOperator(builder_, code, inputs, outputs, type, options);
  }

  ir::Program model_;
  const Graph& graph_;
  WrittenModel result_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<NodeId, int> named_;
  absl::flat_hash_map<decltype(std::declval<ir::Constant>().ViewKey()), size_t> views_;
  std::vector<int32_t> index_;
  std::vector<Offset<Buffer>> buffers_;
  absl::flat_hash_map<size_t, Offset<flatbuffers::Vector<int64_t>>> zero_points_;
  std::vector<Builtin> builtins_;
  // Upper bounds.
  size_t constant_bytes_ = 0;
  size_t table_bytes_ = 1024;
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

absl::StatusOr<WrittenModel> WriteModel(const ir::Program& program, const Graph& graph) {
  return ModelWriter(program, graph).Run();
}

}  // namespace nforge::core::litert
