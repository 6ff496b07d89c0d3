#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

// These depend on no input, so they are always folded.

void InferFilled(Inference& call) { call.Result(call.Ints("size"), call.Type("dtype")); }

template <int kDefault>
void LowerFilled(Lowering& call) {
  ir::Builder& b = call.builder();
  const double value = call.Real("fill_value", call.Real("s", kDefault));
  call.Result(b.Expand(b.Scalar(value), PadToRank(call.out(), 1)));
}

}  // namespace

OperatorList CreationOperators() {
  constexpr std::string_view kSized =
      "int[] size, dtype? dtype=None, any layout=None, any device=None, bool? pin_memory=None";
  return {
      {{"aten.full.default"},
       QuantizerKind::kNone,
       "int[] size, Scalar fill_value, dtype? dtype=None, any layout=None, any device=None, bool? "
       "pin_memory=None",
       InferFilled,
       LowerFilled<0>},
      {{"aten.scalar_tensor.default"},
       QuantizerKind::kNone,
       "Scalar s, dtype? dtype=None, any layout=None, any device=None, bool? pin_memory=None",
       InferFilled,
       LowerFilled<0>},
      {{"aten.zeros.default"}, QuantizerKind::kNone, kSized, InferFilled, LowerFilled<0>},
      {{"aten.ones.default"}, QuantizerKind::kNone, kSized, InferFilled, LowerFilled<1>},
  };
}

}  // namespace nforge::core
