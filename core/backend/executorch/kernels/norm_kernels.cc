#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/backend/executorch/kernels/kernel.h"

namespace nforge::core::cpu {
namespace {

struct Centred {
  ValueId x;
  ValueId mean;
};

// ExecuTorch's layer and group norms take the variance as E[x^2] - E[x]^2 in float32. For a nearly
// constant input that is noise, or negative. Subtracting the mean of each row first avoids it.
Centred CentreRows(KernelCall& call, int64_t rows) {
  Assembler& a = call.assembler();
  const ValueId x = a.View(call.In(), {rows, NumElements(call.in()) / std::max<int64_t>(rows, 1)});
  const ValueId mean =
      a.Call("mean.out", {x, a.Ints({1}), a.Bool(true), a.None()}, call.Like({rows, 1}));
  return {a.View(a.Map("sub.out", {x, mean, a.Int(1)}), call.in()), mean};
}

// `results` are the kernel's: the normalized tensor, a mean that is about zero, and 1 / deviation.
void SetResults(KernelCall& call, std::vector<ValueId> results, const Centred& centred) {
  results[1] = centred.mean;
  for (size_t i = 0; i < std::min(call.node().results.size(), results.size()); ++i)
    call.Result(results[i]);
}

// The shape of the statistics over the trailing axes. Nothing if the input lacks so many.
std::optional<Shape> StatisticsShape(KernelCall& call) {
  const int count = Rank(call.Ints("normalized_shape"));
  if (count > Rank(call.in())) {
    call.Refuse("it normalizes more axes than the input has");
    return std::nullopt;
  }
  Shape statistics = call.in();
  std::fill(statistics.end() - count, statistics.end(), 1);
  return statistics;
}

void LayerNorm(KernelCall& call) {
  Assembler& a = call.assembler();
  const std::optional<Shape> statistics = StatisticsShape(call);
  if (!statistics) return;
  const Centred centred = CentreRows(call, NumElements(*statistics));
  const std::array types = {call.Like(call.in()), call.Like(*statistics), call.Like(*statistics)};
  SetResults(call,
             a.Call("native_layer_norm.out",
                    {centred.x, a.Ints(call.Ints("normalized_shape")), call.Arg("weight"),
                     call.Arg("bias"), a.Real(call.Real("eps"))},
                    types),
             centred);
}

void NormalizeGroups(KernelCall& call, int64_t groups) {
  Assembler& a = call.assembler();
  const Shape& in = call.in();
  if (Rank(in) < 2 || groups < 1 || in[1] % groups != 0)
    return call.Refuse("its groups do not fit its input");
  const Centred centred = CentreRows(call, in[0] * groups);
  const std::array types = {call.Like(in), call.Like({in[0], groups}), call.Like({in[0], groups})};
  SetResults(call,
             a.Call("native_group_norm.out",
                    {centred.x, call.Arg("weight"), call.Arg("bias"), a.Int(in[0]), a.Int(in[1]),
                     a.Int(Product(in, 2, Rank(in))), a.Int(groups), a.Real(call.Real("eps"))},
                    types),
             centred);
}

void GroupNorm(KernelCall& call) {
  NormalizeGroups(call, call.Int("num_groups") + call.Int("group"));
}

// In inference it is a scale and a shift for each channel.
void BatchNorm(KernelCall& call) {
  Assembler& a = call.assembler();
  if (call.Bool("training") || !call.Has("running_mean"))
    return call.Refuse("it uses the batch's statistics; call model.eval() before exporting");
  const std::array<TensorType, 3> types = {call.Like(call.out()), call.Like({0}), call.Like({0})};
  const std::vector<ValueId> results =
      a.Call("_native_batch_norm_legit_no_training.out",
             {call.In(), call.Arg("weight"), call.Arg("bias"), call.Arg("running_mean"),
              call.Arg("running_var"), a.Real(call.Real("momentum")), a.Real(call.Real("eps"))},
             types);
  for (size_t i = 0; i < std::min(call.node().results.size(), results.size()); ++i)
    call.Result(results[i]);
}

void InstanceNorm(KernelCall& call) {
  if (!call.Bool("use_input_stats")) return BatchNorm(call);
  if (call.Has("running_mean"))
    return call.Refuse("it updates its statistics; call model.eval() before exporting");
  NormalizeGroups(call, Rank(call.in()) > 1 ? call.in()[1] : 0);
}

void RmsNorm(KernelCall& call) {
  Assembler& a = call.assembler();
  const std::optional<Shape> statistics = StatisticsShape(call);
  if (!statistics) return;
  Dims axes = IdentityPermutation(Rank(call.in()));
  axes.erase(axes.begin(), axes.end() - Rank(call.Ints("normalized_shape")));
  const ValueId x = call.In();
  const ValueId power =
      a.Call("mean.out", {a.Map("mul.out", {x, x}), a.Ints(axes), a.Bool(true), a.None()},
             call.Like(*statistics));
  const double eps = call.Real("eps", std::numeric_limits<float>::epsilon());
  const ValueId y =
      a.Map("mul.out",
            {x, a.Map("rsqrt.out", {a.Map("add.Scalar_out", {power, a.Real(eps), a.Int(1)})})});
  call.Result(call.Has("weight") ? a.Map("mul.out", {y, call.Arg("weight")}) : y);
}

void VectorNorm(KernelCall& call) {
  Assembler& a = call.assembler();
  if (a.TypeOf(call.In()).type != call.node().type().type)
    return call.Refuse("it changes the type");
  const double order = call.Real("ord");
  const ValueId x = call.In(), axes = call.Has("dim") ? call.AxisArg("dim") : a.Ints({});
  const ValueId keeps = a.Bool(call.Bool("keepdim"));
  const auto sum = [&](ValueId terms) {
    return call.Apply("sum.IntList_out", {terms, axes, keeps, a.None()});
  };
  if (order == 2) return call.Result(a.Map("sqrt.out", {sum(a.Map("mul.out", {x, x}))}));
  const ValueId size = a.Map("abs.out", {x});
  if (std::isinf(order))
    return call.Result(call.Apply(order > 0 ? "amax.out" : "amin.out", {size, axes, keeps}));
  if (order == 0) return call.Result(sum(a.Map("sign.out", {size})));
  if (order == 1) return call.Result(sum(size));
  const auto power = [&](ValueId base, double exponent) {
    return a.Map("pow.Tensor_Scalar_out", {base, a.Real(exponent)});
  };
  call.Result(power(sum(power(size, order)), 1 / order));
}

}  // namespace

std::vector<Kernel> NormKernels() {
  return {
      {"batch_norm.default _native_batch_norm_legit_no_training.default", "", "", BatchNorm},
      {"layer_norm.default native_layer_norm.default", "", "", LayerNorm},
      {"group_norm.default", "", "", GroupNorm},
      {"native_group_norm.default", "", "", GroupNorm},
      {"instance_norm.default", "", "", InstanceNorm},
      {"rms_norm.default", "", "", RmsNorm},

      {"linalg_vector_norm.default", "", "", VectorNorm},
  };
}

}  // namespace nforge::core::cpu
