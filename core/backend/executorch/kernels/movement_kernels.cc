#include "absl/strings/str_cat.h"
#include "core/backend/executorch/kernels/kernel.h"
#include "core/ops/transpose.h"

namespace nforge::core::cpu {
namespace {

// No kernel writes to its inputs, so a copy can be the same bytes.
void SameBytes(KernelCall& call) { call.Result(call.In()); }

ValueId Cast(KernelCall& call, ValueId x) {
  return call.assembler().Cast(x, call.node().type().type);
}

ValueId Expanded(KernelCall& call, ValueId x) {
  Assembler& a = call.assembler();
  if (NumElements(a.TypeOf(x).shape) == NumElements(call.out())) return x;
  return call.Apply("expand_copy.out", {x, a.Ints(call.out()), a.Bool(false)});
}

void Dropout(KernelCall& call) {
  if (call.Bool("train") && call.Real("p") != 0)
    return call.Refuse("it is in training mode; call model.eval() before exporting");
  SameBytes(call);
}

// Every result is the next part of the axis.
template <bool kDropsAxis>
void Split(KernelCall& call) {
  Assembler& a = call.assembler();
  const int axis = WrapAxis(call.Int("dim"), Rank(call.in()));
  Dims sizes;
  std::vector<TensorType> types;
  for (const TensorType& result : call.node().results) {
    types.push_back(call.Like(call.in()));
    sizes.push_back(types.back().shape[axis] = kDropsAxis ? 1 : result.shape[axis]);
  }
  for (const ValueId part :
       a.Call("split_with_sizes_copy.out", {call.In(), a.Ints(sizes), a.Int(axis)}, types,
              /*results_in_list=*/true))
    call.Result(part);
}

void ChannelShuffle(KernelCall& call) {
  Assembler& a = call.assembler();
  const Shape& in = call.in();
  const Shape grouped = {in[0], call.Int("groups"), in[1] / call.Int("groups"),
                         Product(in, 2, Rank(in))};
  call.Result(a.Transposed(a.View(call.In(), grouped), {0, 2, 1, 3}));
}

void Narrow(KernelCall& call) {
  const int axis = WrapAxis(call.Int("dim"), Rank(call.in()));
  const int64_t start = call.Int("start") + (call.Int("start") < 0 ? call.in()[axis] : 0);
  call.Result(call.assembler().Sliced(call.In(), axis, start, call.Int("length")));
}

void Roll(KernelCall& call) {
  Assembler& a = call.assembler();
  const bool flat = call.Ints("dims").empty();
  const ValueId x = flat ? a.View(call.In(), {NumElements(call.in())}) : call.In();
  call.Result(a.Call("roll.out",
                     {x, a.Ints(call.Ints("shifts")), flat ? a.Ints({0}) : call.AxisArg("dims")},
                     a.TypeOf(x)));
}

}  // namespace

std::vector<Kernel> MovementKernels() {
  return {
      {"view_copy.default view.default _unsafe_view.default reshape.default flatten.using_ints "
       "unflatten.int squeeze_copy.dim squeeze_copy.dims "
       "squeeze.dim squeeze.dims squeeze_copy.default squeeze.default unsqueeze_copy.default "
       "unsqueeze.default view_as.default reshape_as.default",
       "", "", SameBytes},
      {"clone.default contiguous.default dim_order_ops._clone_dim_order.default alias_copy.default "
       "alias.default detach_copy.default detach.default "
       "detach_.default lift_fresh_copy.default",
       "", "", SameBytes, /*any_order=*/true},
      {"dropout.default dropout_.default feature_dropout.default feature_dropout_.default", "", "",
       Dropout, /*any_order=*/true},
      {"dim_order_ops._to_dim_order_copy.default _to_copy.default to.dtype to.dtype_layout "
       "to.device type_as.default",
       "", "", [](KernelCall& call) { call.Result(Cast(call, call.In())); }},
      {"copy.default copy_.default", "", "",
       [](KernelCall& call) { call.Result(Expanded(call, Cast(call, call.Arg("src")))); }},
      {"expand_copy.default expand.default expand_as.default", "", "",
       [](KernelCall& call) { call.Result(Expanded(call, call.In())); }},
      {"permute_copy.default permute.default transpose_copy.int transpose.int t_copy.default "
       "t.default numpy_T.default",
       "", "",
       [](KernelCall& call) {
         call.Result(call.assembler().Transposed(call.In(), PermutationOf(call)));
       }},
      {"split_with_sizes_copy.default split_with_sizes.default split.sizes split_copy.Tensor "
       "split.Tensor chunk.default unsafe_split.Tensor unsafe_chunk.default",
       "", "", Split<false>},
      {"unbind_copy.int unbind.int", "", "", Split<true>},
      {"channel_shuffle.default", "", "", ChannelShuffle},
      {"narrow_copy.default narrow.default", "", "", Narrow},
      {"roll.default", "", "", Roll},
  };
}

}  // namespace nforge::core::cpu
