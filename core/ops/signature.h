#ifndef NFORGE_CORE_OPS_SIGNATURE_H_
#define NFORGE_CORE_OPS_SIGNATURE_H_

#include <optional>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"

namespace nforge::core {

struct Parameter {
  std::string_view name;
  std::string_view type;
  bool is_list = false;
  bool may_be_none = false;
  std::optional<Value> default_value;

  bool Accepts(const Value& value) const;
  bool takes_tuple() const { return type == "Tuple"; }

  // A bit for each Value::Kind that the parameter, or each item of it, may have.
  unsigned kinds = 0;
};

// Reads a list such as "Tensor self, int[] dims=[], dtype? dtype=None". The types are Tensor,
// Tuple, Scalar, Operand (a tensor or a scalar), Index (a tensor or None), int, float, bool, str,
// dtype and any. A list's default is empty or one number, which stands for all its items.
std::vector<Parameter> ParseSignature(std::string_view signature);

}  // namespace nforge::core

#endif  // NFORGE_CORE_OPS_SIGNATURE_H_
