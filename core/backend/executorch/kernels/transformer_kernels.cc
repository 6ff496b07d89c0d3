#include <cmath>
#include <limits>

#include "core/backend/executorch/kernels/kernel.h"

namespace nforge::core::cpu {
namespace {

Shape BatchOf(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

ValueId SwapLastAxes(Assembler& a, ValueId x) {
  Permutation order = IdentityPermutation(Rank(a.TypeOf(x).shape));
  std::swap(order[Rank(order) - 2], order.back());
  return a.Transposed(x, order);
}

// Both have at least rank 2, and batches that broadcast.
ValueId Multiply(Assembler& a, ValueId x, ValueId y) {
  const TensorType left = a.TypeOf(x), right = a.TypeOf(y);
  Shape out = Broadcast(BatchOf(left.shape), BatchOf(right.shape)).value_or(Shape{});
  const Shape batch = out;
  const int64_t rows = left.shape[Rank(left.shape) - 2], depth = left.shape.back(),
                columns = right.shape.back();
  out.insert(out.end(), {rows, columns});
  if (NumElements(BatchOf(right.shape)) == 1) {
    const int64_t all_rows = Product(out, 0, Rank(out) - 1);
    return a.View(a.Call("mm.out", {a.View(x, {all_rows, depth}), a.View(y, {depth, columns})},
                         {left.type, {all_rows, columns}}),
                  out);
  }
  const auto batched = [&](ValueId operand, int64_t height, int64_t width) {
    Shape full = batch;
    full.insert(full.end(), {height, width});
    if (NumElements(a.TypeOf(operand).shape) != NumElements(full))
      operand =
          a.Call("expand_copy.out", {operand, a.Ints(full), a.Bool(false)}, {left.type, full});
    return a.View(operand, {NumElements(batch), height, width});
  };
  return a.View(a.Call("bmm.out", {batched(x, rows, depth), batched(y, depth, columns)},
                       {left.type, {NumElements(batch), rows, columns}}),
                out);
}

void Matmul(KernelCall& call) {
  Assembler& a = call.assembler();
  Shape right = call.ShapeOf("other");
  if (Rank(right) == 1) right.push_back(1);
  call.Result(
      Multiply(a, a.View(call.In(), PadToRank(call.in(), 2)), a.View(call.Arg("other"), right)));
}

void Linear(KernelCall& call) {
  Assembler& a = call.assembler();
  const Shape weight = PadToRank(call.ShapeOf("weight"), 2);
  const ValueId x = a.View(call.In(), {Product(call.in(), 0, Rank(call.in()) - 1), weight[1]});
  const ValueId y = a.View(TimesTransposed(a, x, a.View(call.Arg("weight"), weight)), call.out());
  call.Result(call.Has("bias") ? call.Apply("add.out", {y, call.Arg("bias"), a.Int(1)}) : y);
}

void Softmax(KernelCall& call, std::string_view kernel) {
  if (call.assembler().TypeOf(call.In()).type != call.node().type().type)
    return call.Refuse("it changes the type");
  call.Result(call.Apply(kernel, {call.In(), call.Arg("dim"), call.assembler().Bool(false)}));
}

// Softmax over the last axis, where a row that is masked throughout gives zeros, as in PyTorch.
ValueId MaskedSoftmax(Assembler& a, ValueId scores, ValueId mask) {
  const TensorType type = a.TypeOf(scores);
  const ValueId never = a.Filled(DataType::kFloat32, {}, -std::numeric_limits<double>::infinity());
  scores = a.TypeOf(mask).type == DataType::kBool
               ? a.Call("where.self_out", {mask, scores, never}, type)
               : a.Call("add.out", {scores, mask, a.Int(1)}, type);
  Shape row = type.shape;
  row.back() = 1;
  const ValueId best = a.Call("amax.out", {scores, a.Ints({-1}), a.Bool(true)}, {type.type, row});
  const ValueId is_empty = a.Call("eq.Tensor_out", {best, never}, {DataType::kBool, row});
  const ValueId weights = a.Call("_softmax.out", {scores, a.Int(-1), a.Bool(false)}, type);
  return a.Call("where.self_out", {is_empty, a.Filled(DataType::kFloat32, {}, 0), weights}, type);
}

void Attention(KernelCall& call) {
  Assembler& a = call.assembler();
  const Shape& query = call.in();
  const Shape& key = call.ShapeOf("key");
  const Shape& value = call.ShapeOf("value");
  if (call.Real("dropout_p") != 0)
    return call.Refuse("it has dropout; call model.eval() before exporting");
  if (Rank(query) < 2 || Rank(key) < 2 || Rank(value) < 2 || query.back() != key.back() ||
      key[Rank(key) - 2] != value[Rank(value) - 2] ||
      Broadcast(BatchOf(query), BatchOf(key)) != BatchOf(query) ||
      Broadcast(BatchOf(query), BatchOf(value)) != BatchOf(query)) {
    return call.Refuse("its keys and values are grouped, or do not fit its queries");
  }
  const ValueId scaled =
      a.Call("mul.Scalar_out", {call.In(), a.Real(call.Real("scale", 1 / std::sqrt(query.back())))},
             call.Like(query));
  const ValueId scores = Multiply(a, scaled, SwapLastAxes(a, call.Arg("key")));
  ValueId mask = call.Has("attn_mask") ? call.Arg("attn_mask") : -1;
  if (call.Bool("is_causal")) {
    const TensorType square = {DataType::kBool, {query[Rank(query) - 2], key[Rank(key) - 2]}};
    mask = a.Call("tril.out",
                  {a.Call("full.out", {a.Ints(square.shape), a.Bool(true)}, square), a.Int(0)},
                  square);
  }
  const ValueId weights =
      mask >= 0 ? MaskedSoftmax(a, scores, mask)
                : a.Call("_softmax.out", {scores, a.Int(-1), a.Bool(false)}, a.TypeOf(scores));
  call.Result(Multiply(a, weights, call.Arg("value")));
}

}  // namespace

ValueId TimesTransposed(Assembler& a, ValueId x, ValueId weight) {
  // As weight x input transposed where that copies less, which it nearly always does.
  return a.TypeOf(x).shape[0] < a.TypeOf(weight).shape[0]
             ? SwapLastAxes(a, Multiply(a, weight, SwapLastAxes(a, x)))
             : Multiply(a, x, SwapLastAxes(a, weight));
}

std::vector<Kernel> TransformerKernels() {
  return {
      {"matmul.default", "", "", Matmul},
      {"linear.default", "", "", Linear},
      {"softmax.int", "", "", [](KernelCall& call) { Softmax(call, "_softmax.out"); }},
      {"log_softmax.int", "Tensor self, int dim, any dtype=None", "",
       [](KernelCall& call) { Softmax(call, "_log_softmax.out"); }},
      {"scaled_dot_product_attention.default", "", "", Attention},
  };
}

}  // namespace nforge::core::cpu
