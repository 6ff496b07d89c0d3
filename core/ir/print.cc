#include "core/ir/print.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace nforge::core::ir {

std::string ToString(const Program& program) {
  std::string text;
  for (const Op& op : program.ops) {
    const Tensor& out = program.tensors[op.output];
    absl::StrAppend(&text, "%", op.output, " = ", Name(op.kind), "(%",
                    absl::StrJoin(op.inputs, ", %"), ") ", nforge::ToString(out.shape));
    if (!op.axes.empty()) absl::StrAppend(&text, " axes ", nforge::ToString(op.axes));
    if (op.bounds != Interval{})
      absl::StrAppend(&text, " in [", op.bounds.lo, ", ", op.bounds.hi, "]");
    if (out.quant)
      absl::StrAppend(&text, " q(", out.quant->scale, ", ", out.quant->zero_point, ")");
    text += "\n";
  }
  return text;
}

}  // namespace nforge::core::ir
