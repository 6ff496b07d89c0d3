#include "core/backend/executorch/kernels/kernel.h"

namespace nforge::core::cpu {
namespace {

ValueId Indices(KernelCall& call) {
  std::vector<ValueId> indices;
  for (const Value& index : call.Get("indices").items)
    indices.push_back(index.kind == Value::kNone ? -1 : call.Arg(index));
  return call.assembler().OptionalTensors(std::move(indices));
}

void Put(KernelCall& call, ValueId indices, ValueId values) {
  Assembler& a = call.assembler();
  call.Result(
      call.Apply("index_put.out", {call.In(), indices, a.Cast(values, call.node().type().type),
                                   a.Bool(call.Bool("accumulate"))}));
}

void IndexCopy(KernelCall& call) {
  const int axis = WrapAxis(call.Int("dim"), Rank(call.in()));
  if (axis < 0 || axis >= Rank(call.in())) return call.Refuse("its axis does not fit its input");
  std::vector<ValueId> indices(axis, -1);
  indices.push_back(call.assembler().View(call.Arg("index"), {NumElements(call.ShapeOf("index"))}));
  Put(call, call.assembler().OptionalTensors(std::move(indices)), call.Arg("source"));
}

// What tril leaves out.
void Triu(KernelCall& call) {
  Assembler& a = call.assembler();
  if (Rank(call.in()) < 2) return call.Refuse("its input is no matrix");
  const TensorType square = {DataType::kBool, {call.in().end() - 2, call.in().end()}};
  const ValueId all = a.Call("full.out", {a.Ints(square.shape), a.Bool(true)}, square);
  const int64_t diagonal = std::max<int64_t>(call.Int("diagonal"), -square.shape[0]);
  const ValueId below = a.Map("tril.out", {all, a.Int(diagonal - 1)});
  call.Result(call.Apply("masked_fill.Scalar_out", {call.In(), below, a.Int(0)}));
}

}  // namespace

std::vector<Kernel> IndexingKernels() {
  return {
      {"index.Tensor", "", "",
       [](KernelCall& call) {
         call.Result(call.Apply("index.Tensor_out", {call.In(), Indices(call)}));
       }},
      {"index_put.default index_put_.default",
       "Tensor self, Index[] indices, Tensor values, bool accumulate=False", "",
       [](KernelCall& call) { Put(call, Indices(call), call.Arg("values")); }},
      {"index_copy.default index_copy_.default",
       "Tensor self, int dim, Tensor index, Tensor source", "", IndexCopy},
      {"masked_fill.Tensor masked_fill_.Tensor", "Tensor self, Tensor mask, Tensor value", "",
       [](KernelCall& call) {
         const ValueId value = call.assembler().Cast(call.Arg("value"), call.node().type().type);
         call.Result(call.Apply("where.self_out", {call.Arg("mask"), value, call.In()}));
       }},
      {"triu.default", "Tensor self, int diagonal=0", "", Triu},
  };
}

}  // namespace nforge::core::cpu
