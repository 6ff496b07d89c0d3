#ifndef NFORGE_CORE_BACKEND_EXECUTORCH_PTE_PROGRAM_H_
#define NFORGE_CORE_BACKEND_EXECUTORCH_PTE_PROGRAM_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/base/shared_bytes.h"
#include "core/graph/graph.h"

namespace nforge::core::pte {

// An ExecuTorch method, as plain data.

using ValueId = int;

// ExecuTorch wants every tensor and payload aligned to this.
inline constexpr int64_t kAlignment = 16;

// Bytes that one tensor holds, or several views of it.
struct Storage {
  enum Kind : uint8_t {
    kPlanned,
    // In the file.
    kConstant,
    // Planned for the whole run, and filled from the file when the method is loaded.
    kState,
  };

  Kind kind = kPlanned;
  int64_t bytes = 0;
  SharedBytes data;
  // In the planned buffer. Set by PlanMemory.
  int64_t offset = 0;
};

struct Tensor {
  TensorType type;
  int storage = 0;
};

// Lists hold values.
struct IntList {
  std::vector<ValueId> items;
};
struct TensorList {
  std::vector<ValueId> items;
  // It is a `Tensor?[]`, in which -1 stands for None.
  bool is_optional = false;
};

using Value = std::variant<std::monostate, int64_t, bool, double, std::string, std::vector<double>,
                           Tensor, IntList, TensorList>;

struct Instruction {
  bool is_delegate = false;
  // Into the kernels or the delegates.
  int index = 0;
  std::vector<ValueId> arguments;
};

struct Delegate {
  std::string backend;
  SharedBytes payload;
  std::vector<std::pair<std::string, std::string>> compile_specs;
};

struct Program {
  std::vector<Value> values;
  std::vector<Storage> storages;
  std::vector<Instruction> instructions;
  // "aten::add.out", ...
  std::vector<std::string> kernels;
  std::vector<Delegate> delegates;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  int64_t planned_bytes = 0;
  // The most that one kernel takes from the temporary allocator.
  int64_t temporary_bytes = 0;

  const Tensor& tensor(ValueId id) const { return std::get<Tensor>(values[id]); }
};

// ExecuTorch's number for a type.
int8_t ScalarTypeCode(DataType type);

}  // namespace nforge::core::pte

#endif  // NFORGE_CORE_BACKEND_EXECUTORCH_PTE_PROGRAM_H_
