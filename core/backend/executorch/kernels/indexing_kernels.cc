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

}  // namespace

std::vector<Kernel> IndexingKernels() {
  return {
      {"index.Tensor", "", "",
       [](KernelCall& call) {
         call.Result(call.Apply("index.Tensor_out", {call.In(), Indices(call)}));
       }},
      {"index_put.default", "Tensor self, Index[] indices, Tensor values, bool accumulate=False",
       "", [](KernelCall& call) { Put(call, Indices(call), call.Arg("values")); }},
  };
}

}  // namespace nforge::core::cpu
