#include "core/ops/image.h"

namespace nforge::core {

Shape AsImageShape(const Shape& shape, int spatial) {
  Shape image = PadToRank(shape, spatial + 2);
  if (spatial == 1) image.insert(image.begin() + 2, 1);
  return image;
}

ir::TensorId ImageOperand(Lowering& call, int spatial) {
  call.RequireOrRewrite(Rank(call.in()) == 4, kImageRank, "the input has rank ", Rank(call.in()));
  return call.builder().Reshape(call.In(), AsImageShape(call.in(), spatial));
}

ir::Pair AsPair(const Dims& values, int64_t missing_height) {
  return {values.size() == 2 ? values[0] : missing_height, values.back()};
}

void RequireWindowLimit(Lowering& call, std::string_view what, ir::Pair values) {
  call.Require(std::max(values[0], values[1]) <= call.target().max_window, kWindowSize, "the ",
               what, " is ", values[0], " x ", values[1]);
}

ir::TensorId PadForWindow(ir::Builder& builder, ir::TensorId x, ir::Window& window, ir::Pair before,
                          const Shape& out, double value, bool allow_same) {
  const Shape in = builder.shape(x);
  Dims leading(4), trailing(4);
  bool same = allow_same;
  for (const int i : {0, 1}) {
    leading[2 + i] = before[i];
    trailing[2 + i] = std::max<int64_t>(
        (out[2 + i] - 1) * window.stride[i] + window.extent(i) - in[2 + i] - before[i], 0);
    same &= window.SameGives(i, in[2 + i], before[i], out[2 + i]);
  }
  const Dims none(4);
  window.same = same && (leading != none || trailing != none);
  return window.same ? x : builder.Pad(ir::OpKind::kPad, x, leading, trailing, value);
}

}  // namespace nforge::core
