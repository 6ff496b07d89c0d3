#include "core/backend/executorch/pte/write_program.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/backend/executorch/pte/program_generated.h"

namespace nforge::core::pte {
namespace {

using flatbuffers::Offset;

// Buffer 0 is reserved, for constants.
constexpr uint32_t kPlannedMemoryId = 1;
constexpr int8_t kInSegment = 1;
constexpr uint32_t kExtendedHeaderBytes = 32;

uint64_t Aligned(uint64_t offset) {
  return CeilDiv(static_cast<int64_t>(offset), kAlignment) * kAlignment;
}

template <typename T>
void AppendNumber(std::string& out, T number) {
  for (size_t i = 0; i < sizeof number; ++i) out += static_cast<char>(number >> (8 * i));
}

// Aligned pieces that make up one segment.
class Pool {
 public:
  // The index of a piece with these bytes. Index 0 means "no data".
  uint32_t Add(std::string_view bytes) {
    const auto [entry, is_new] = indices_.try_emplace(bytes, offsets_.size());
    if (is_new) {
      pieces_.push_back(bytes);
      offsets_.push_back(Aligned(size_));
      size_ = offsets_.back() + bytes.size();
    }
    return entry->second;
  }

  uint64_t size() const { return size_; }
  const std::vector<uint64_t>& offsets() const { return offsets_; }
  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  absl::flat_hash_map<std::string_view, uint32_t> indices_;
  std::vector<std::string_view> pieces_;
  std::vector<uint64_t> offsets_ = {0};
  uint64_t size_ = 0;
};

// How PyTorch describes a flat tuple of tensors.
std::string TupleSpec(const std::vector<std::string>& children) {
  return absl::StrCat(R"({"type": "builtins.tuple", "context": "null", "children_spec": [)",
                      absl::StrJoin(children, ", "), "]}");
}

std::string FlatTupleSpec(size_t count) {
  return TupleSpec(
      std::vector<std::string>(count, R"({"type": null, "context": null, "children_spec": []})"));
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Program& program)
      : program_(program), data_index_(program.storages.size()) {
    for (size_t i = 0; i < data_index_.size(); ++i) {
      const Storage& storage = program.storages[i];
      if (storage.kind != Storage::kPlanned)
        data_index_[i] =
            (storage.kind == Storage::kState ? states_ : constants_).Add(storage.data.view());
    }
  }

  int64_t Size() && {
    WriteTables();
    return static_cast<int64_t>(Aligned(builder_.GetSize() + kExtendedHeaderBytes) +
                                Aligned(data_bytes_));
  }

  std::string Run() && {
    WriteTables();
    std::string file = WithExtendedHeader(data_bytes_);
    file.reserve(Aligned(file.size()) + data_bytes_);
    for (const std::string_view piece : pieces_) {
      file.resize(Aligned(file.size()));
      file += piece;
    }
    file.resize(Aligned(file.size()));
    return file;
  }

 private:
  void WriteTables() {
    std::vector<Offset<schema::Segment>> segments;
    const auto add_segment = [&](std::span<const std::string_view> parts, uint64_t size) {
      segments.push_back(schema::CreateSegment(builder_, Aligned(data_bytes_), size));
      data_bytes_ = Aligned(data_bytes_) + size;
      pieces_.insert(pieces_.end(), parts.begin(), parts.end());
      return static_cast<uint32_t>(segments.size() - 1);
    };
    const auto add_pool = [&](const Pool& pool) {
      return schema::CreateSubsegmentsDirect(builder_, add_segment(pool.pieces(), pool.size()),
                                             &pool.offsets());
    };
    const Offset<schema::Subsegments> constants = add_pool(constants_);
    std::vector<Offset<schema::Subsegments>> states;
    if (!states_.pieces().empty()) states.push_back(add_pool(states_));
    std::vector<Offset<schema::Delegate>> delegates;
    delegates.reserve(program_.delegates.size());
    for (const Delegate& delegate : program_.delegates) {
      delegates.push_back(WriteDelegate(
          delegate, add_segment(std::array{delegate.payload.view()}, delegate.payload.size())));
    }
    const std::vector<Offset<schema::ExecutionPlan>> plans = {WritePlan(delegates)};
    const std::vector<Offset<schema::InlineData>> none;
    FinishProgramBuffer(builder_,
                        schema::CreateProgramDirect(builder_, 0, &plans, &none, &none, &segments,
                                                    constants, states.empty() ? nullptr : &states));
  }

  // The header goes between the flatbuffer's identifier and its tables, whose offsets are relative.
  std::string WithExtendedHeader(uint64_t data_bytes) const {
    const std::string_view flat(reinterpret_cast<const char*>(builder_.GetBufferPointer()),
                                builder_.GetSize());
    const uint64_t program_bytes = flat.size() + kExtendedHeaderBytes;
    std::string file;
    AppendNumber(file, flatbuffers::ReadScalar<uint32_t>(flat.data()) + kExtendedHeaderBytes);
    absl::StrAppend(&file, flat.substr(4, 4), "eh00");
    AppendNumber(file, kExtendedHeaderBytes);
    for (const uint64_t field : {program_bytes, Aligned(program_bytes), data_bytes})
      AppendNumber(file, field);
    return file.append(flat.substr(8));
  }

  Offset<schema::Delegate> WriteDelegate(const Delegate& delegate, uint32_t segment) {
    std::vector<Offset<schema::CompileSpec>> specs;
    for (const auto& [key, value] : delegate.compile_specs) {
      const std::vector<uint8_t> bytes(value.begin(), value.end());
      specs.push_back(schema::CreateCompileSpecDirect(builder_, key.c_str(), &bytes));
    }
    return schema::CreateDelegateDirect(builder_, delegate.backend.c_str(),
                                        schema::CreateDataReference(builder_, kInSegment, segment),
                                        &specs);
  }

  Offset<schema::ExecutionPlan> WritePlan(const std::vector<Offset<schema::Delegate>>& delegates) {
    std::vector<Offset<schema::Value>> values;
    values.reserve(program_.values.size());
    for (const Value& value : program_.values)
      values.push_back(std::visit([this](const auto& content) { return Write(content); }, value));
    std::vector<Offset<schema::Instruction>> instructions;
    for (const Instruction& instruction : program_.instructions) {
      const auto call =
          schema::CreateCallDirect(builder_, instruction.index, &instruction.arguments);
      instructions.push_back(CreateInstruction(
          builder_, instruction.is_delegate ? schema::Action::Delegate : schema::Action::Kernel,
          call.Union()));
    }
    std::vector<Offset<schema::Operator>> operators;
    for (const std::string& kernel : program_.kernels) {
      const size_t dot = std::min(kernel.find('.'), kernel.size());
      operators.push_back(
          schema::CreateOperatorDirect(builder_, kernel.substr(0, dot).c_str(),
                                       kernel.c_str() + std::min(dot + 1, kernel.size())));
    }
    const std::vector<Offset<schema::Chain>> chains = {
        schema::CreateChainDirect(builder_, &program_.inputs, &program_.outputs, &instructions)};
    const std::string arguments =
        TupleSpec({FlatTupleSpec(program_.inputs.size()),
                   R"({"type": "builtins.dict", "context": "[]", "children_spec": []})"});
    const auto containers = schema::CreateContainersDirect(
        builder_, absl::StrCat("[1, ", arguments, "]").c_str(),
        absl::StrCat("[1, ", FlatTupleSpec(program_.outputs.size()), "]").c_str());
    const std::vector<int64_t> planned_sizes = {0, program_.planned_bytes};
    return CreateExecutionPlanDirect(builder_, "forward", containers, &values, &program_.inputs,
                                     &program_.outputs, &chains, &operators, &delegates,
                                     &planned_sizes);
  }

  template <typename Table>
  Offset<schema::Value> Wrap(Offset<Table> table) {
    return CreateValue(builder_, schema::ContentTraits<Table>::enum_value, table.Union());
  }

  Offset<schema::Value> Write(std::monostate /*none*/) {
    return Wrap(schema::CreateNull(builder_));
  }
  Offset<schema::Value> Write(int64_t value) { return Wrap(schema::CreateInt(builder_, value)); }
  Offset<schema::Value> Write(bool value) { return Wrap(schema::CreateBool(builder_, value)); }
  Offset<schema::Value> Write(double value) { return Wrap(schema::CreateDouble(builder_, value)); }
  Offset<schema::Value> Write(const std::string& value) {
    return Wrap(schema::CreateString(builder_, builder_.CreateString(value)));
  }
  Offset<schema::Value> Write(const std::vector<double>& items) {
    return Wrap(schema::CreateDoubleListDirect(builder_, &items));
  }
  Offset<schema::Value> Write(const TensorList& list) {
    if (list.is_optional)
      return Wrap(schema::CreateOptionalTensorListDirect(builder_, &list.items));
    return Wrap(schema::CreateTensorListDirect(builder_, &list.items));
  }

  Offset<schema::Value> Write(const IntList& list) {
    const std::vector<int64_t> items(list.items.begin(), list.items.end());
    return Wrap(schema::CreateIntListDirect(builder_, &items));
  }

  Offset<schema::Value> Write(const Tensor& tensor) {
    const Storage& storage = program_.storages[tensor.storage];
    const TensorType& type = tensor.type;
    const Permutation order =
        type.dim_order.empty() ? IdentityPermutation(Rank(type.shape)) : type.dim_order;
    const std::vector<int32_t> sizes(type.shape.begin(), type.shape.end());
    const std::vector<uint8_t> dim_order(order.begin(), order.end());
    Offset<schema::Allocation> allocation;
    if (storage.kind != Storage::kConstant) {
      allocation = schema::CreateAllocation(builder_, kPlannedMemoryId,
                                            static_cast<uint32_t>(storage.offset),
                                            static_cast<uint32_t>(storage.offset >> 32));
    }
    return Wrap(CreateTensorDirect(builder_, ScalarTypeCode(type.type), 0, &sizes, &dim_order,
                                   false, data_index_[tensor.storage], allocation));
  }

  const Program& program_;
  // What follows the tables.
  std::vector<std::string_view> pieces_;
  uint64_t data_bytes_ = 0;
  Pool constants_;
  Pool states_;
  std::vector<uint32_t> data_index_;
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

int8_t ScalarTypeCode(DataType type) {
  constexpr int8_t kCodes[] = {-1, 11, 0, 1, 2, 3, 4, 5, 15, 6, 7};  // In the order of DataType.
  return kCodes[static_cast<int>(type)];
}

int64_t FileSize(const Program& program) { return ProgramWriter(program).Size(); }

std::string WriteProgram(const Program& program) { return ProgramWriter(program).Run(); }

}  // namespace nforge::core::pte
