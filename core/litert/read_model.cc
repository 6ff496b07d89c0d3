#include "core/litert/read_model.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/litert/litert_generated.h"

namespace nforge::core::litert {
namespace {

using flatbuffers::VectorLength;

absl::Status Damaged(std::string_view detail) {
  return absl::InvalidArgumentError(absl::StrCat("not a valid LiteRT model: ", detail));
}

std::string OperatorName(const OperatorCode& code) {
  const auto builtin = std::max(code.code(), static_cast<Builtin>(code.short_code()));
  if (builtin == Builtin::CUSTOM)
    return Printable(flatbuffers::GetStringView(code.custom_code()), 100);
  const std::string_view name = EnumNameBuiltin(builtin);
  return name.empty() ? absl::StrCat("BUILTIN_", static_cast<int>(builtin)) : std::string(name);
}

class ModelReader {
 public:
  ModelReader(const Model& model, size_t file_bytes) : model_(model), allowance_(file_bytes) {}

  absl::StatusOr<ModelView> Run() && {
    view_.description = flatbuffers::GetStringView(model_.description());
    view_.subgraphs = VectorLength(model_.subgraphs());
    if (view_.subgraphs == 0) return Damaged("it has no subgraph");
    const SubGraph& graph = *model_.subgraphs()->Get(0);
    for (size_t i = 0; i < VectorLength(graph.tensors()); ++i) {
      if (!ReadTensor(*graph.tensors()->Get(i)))
        return Damaged(absl::StrCat("tensor ", i, " has a bad shape or buffer"));
    }
    for (size_t i = 0; i < VectorLength(graph.operators()); ++i) {
      if (!ReadOperator(*graph.operators()->Get(i)))
        return Damaged(absl::StrCat("operator ", i, " has a bad code or operand"));
    }
    if (!ReadIndices(graph.inputs(), view_.inputs) || !ReadIndices(graph.outputs(), view_.outputs))
      return Damaged("an input or output is no tensor");
    return std::move(view_);
  }

 private:
  // Tables may share one vector, so a small file could otherwise unfold without bound.
  bool Spend(size_t items) {
    if (items > allowance_) return false;
    allowance_ -= items;
    return true;
  }

  bool ReadTensor(const Tensor& tensor) {
    ModelView::Tensor& out = view_.tensors.emplace_back();
    out.name = flatbuffers::GetStringView(tensor.name());
    out.type = absl::AsciiStrToLower(EnumNameTensorType(tensor.type()));
    if (!Spend(VectorLength(tensor.shape()))) return false;
    if (tensor.shape() != nullptr) out.shape.assign(tensor.shape()->begin(), tensor.shape()->end());
    if (const Quantization* quantization = tensor.quantization()) {
      if (VectorLength(quantization->scale()) > 0) out.scale = quantization->scale()->Get(0);
      // Old writers align these to 4 bytes only.
      if (VectorLength(quantization->zero_point()) > 0)
        std::memcpy(&out.zero_point, quantization->zero_point()->Data(), sizeof out.zero_point);
    }
    if (tensor.buffer() >= VectorLength(model_.buffers())) return tensor.buffer() == 0;
    if (const auto* data = model_.buffers()->Get(tensor.buffer())->data())
      out.data = {reinterpret_cast<const char*>(data->data()), data->size()};
    return true;
  }

  bool ReadOperator(const Operator& op) {
    if (op.opcode_index() >= VectorLength(model_.operator_codes())) return false;
    ModelView::Operator& out = view_.operators.emplace_back();
    out.name = OperatorName(*model_.operator_codes()->Get(op.opcode_index()));
    return ReadIndices(op.inputs(), out.inputs) && ReadIndices(op.outputs(), out.outputs);
  }

  bool ReadIndices(const flatbuffers::Vector<int32_t>* indices, std::vector<int>& out) {
    if (!Spend(VectorLength(indices))) return false;
    for (size_t i = 0; i < VectorLength(indices); ++i) {
      const int index = indices->Get(i);
      if (index < -1 || index >= std::ssize(view_.tensors)) return false;
      if (index >= 0) out.push_back(index);
    }
    return true;
  }

  const Model& model_;
  size_t allowance_;
  ModelView view_;
};

}  // namespace

absl::StatusOr<ModelView> ReadModel(std::string_view file) {
  if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return Damaged("it is over 2 GiB");
  flatbuffers::Verifier::Options options;
  options.max_tables = 16'000'000;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(file.data()), file.size(),
                                 options);
  if (!VerifyModelBuffer(verifier)) return Damaged("it is truncated, damaged or something else");
  return ModelReader(*GetModel(file.data()), file.size()).Run();
}

}  // namespace nforge::core::litert
