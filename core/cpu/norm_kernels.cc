#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/cpu/kernel.h"

namespace nforge::cpu {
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

}  // namespace

std::vector<Kernel> NormKernels() {
  return {
      {"batch_norm.default _native_batch_norm_legit_no_training.default", "", "", BatchNorm},
      {"layer_norm.default native_layer_norm.default",
       "Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float "
       "eps=1e-05, any cudnn_enable=None",
       "", LayerNorm},
      {"group_norm.default",
       "Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, any "
       "cudnn_enabled=None",
       "", GroupNorm},
      {"native_group_norm.default",
       "Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps",
       "", GroupNorm},
  };
}

}  // namespace nforge::cpu
