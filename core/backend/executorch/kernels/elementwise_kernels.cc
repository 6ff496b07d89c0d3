#include "absl/strings/str_cat.h"
#include "core/backend/executorch/kernels/kernel.h"
#include "core/graph/aten_names.h"

namespace nforge::core::cpu {
namespace {

// Calls a kernel whose result is laid out as its first argument.
ValueId Map(KernelCall& call, std::string_view kernel, std::vector<ValueId> arguments) {
  TensorType type = call.assembler().TypeOf(arguments[0]);
  type.type = call.node().type().type;
  return call.assembler().Call(kernel, std::move(arguments), type);
}

// The kernel has the operator's name, and its arguments are numbers or text.
void SameName(KernelCall& call) {
  std::string_view name = AtenName(call.node().op);
  if (name.ends_with('_')) name.remove_suffix(1);
  std::vector<ValueId> arguments;
  for (const Parameter& parameter : call.parameters())
    arguments.push_back(call.Arg(parameter.name));
  call.Result(Map(call, absl::StrCat(name, ".out"), std::move(arguments)));
}

ValueId Clamp(KernelCall& call, ValueId x, double min, double max) {
  return Map(call, "clamp.out", {x, call.assembler().Real(min), call.assembler().Real(max)});
}

ValueId HardSigmoid(KernelCall& call) {
  Assembler& a = call.assembler();
  const ValueId shifted = Map(call, "add.Scalar_out", {call.In(), a.Real(3), a.Int(1)});
  return Map(call, "div.Scalar_out", {Clamp(call, shifted, 0, 6), a.Real(6)});
}

// log(1 + exp(x)), as max(x, 0) + log1p(exp(-|x|)), which cannot overflow.
ValueId SoftRelu(Assembler& a, ValueId x) {
  const ValueId small = a.Map("exp.out", {a.Map("neg.out", {a.Map("abs.out", {x})})});
  const ValueId rest = a.Map("log1p.out", {small});
  return a.Map("add.out", {a.Map("relu.out", {x}), rest, a.Int(1)});
}

void Softplus(KernelCall& call) {
  Assembler& a = call.assembler();
  const double beta = call.Real("beta"), threshold = call.Real("threshold");
  const ValueId x = call.In();
  const ValueId scaled = beta == 1 ? x : a.Map("mul.Scalar_out", {x, a.Real(beta)});
  ValueId y = SoftRelu(a, scaled);
  if (beta != 1) y = a.Map("div.Scalar_out", {y, a.Real(beta)});
  // Above the threshold PyTorch returns x. From 17 on, float32 gives that by itself.
  if (threshold >= 17) return call.Result(y);
  const ValueId is_linear =
      a.Call("gt.Scalar_out", {scaled, a.Real(threshold)}, {DataType::kBool, call.in()});
  call.Result(call.Apply("where.self_out", {is_linear, x, y}));
}

void ExponentialUnit(KernelCall& call, double alpha, double scale, double input_scale) {
  Assembler& a = call.assembler();
  call.Result(Map(call, "elu.out", {call.In(), a.Real(alpha), a.Real(scale), a.Real(input_scale)}));
}

// Replaces the elements for which `tested` is at most the named bound.
void FillUpTo(KernelCall& call, ValueId tested, std::string_view bound, ValueId value) {
  const ValueId is_low = call.assembler().Call("le.Scalar_out", {tested, call.Arg(bound)},
                                               {DataType::kBool, call.in()});
  call.Result(call.Apply("masked_fill.Scalar_out", {call.In(), is_low, value}));
}

void Mish(KernelCall& call) {
  Assembler& a = call.assembler();
  call.Result(a.Map("mul.out", {call.In(), a.Map("tanh.out", {SoftRelu(a, call.In())})}));
}

void LogSigmoid(KernelCall& call) {
  Assembler& a = call.assembler();
  call.Result(a.Map("neg.out", {SoftRelu(a, a.Map("neg.out", {call.In()}))}));
}

void RoundedDivision(KernelCall& call) {
  const bool floors = AtenName(call.node().op) == "floor_divide";
  std::vector<ValueId> arguments = {call.In(), call.TensorArg("other")};
  if (!floors && !call.Has("rounding_mode")) return call.Result(call.Apply("div.out", arguments));
  arguments.push_back(call.assembler().Text(floors ? "floor" : call.Text("rounding_mode")));
  call.Result(call.Apply("div.out_mode", std::move(arguments)));
}

void Remainder(KernelCall& call) {
  Assembler& a = call.assembler();
  const ValueId x = call.In(), y = call.TensorArg("other");
  if (IsFloat(call.node().type().type))
    return call.Result(call.Apply("remainder.Tensor_out", {x, y}));
  // For integers that kernel gives the sign of x, and PyTorch that of y.
  const ValueId multiple =
      a.Map("mul.out", {call.Apply("div.out_mode", {x, y, a.Text("floor")}), y});
  call.Result(call.Apply("sub.out", {x, multiple, a.Int(1)}));
}

void Prelu(KernelCall& call) {
  Assembler& a = call.assembler();
  Shape per_channel(call.in().size(), 1);
  if (Rank(per_channel) > 1) per_channel[1] = NumElements(call.ShapeOf("weight"));
  const ValueId scaled =
      call.Apply("mul.out", {call.In(), a.View(call.Arg("weight"), per_channel)});
  const ValueId positive =
      a.Call("gt.Scalar_out", {call.In(), a.Int(0)}, {DataType::kBool, call.in()});
  call.Result(call.Apply("where.self_out", {positive, call.In(), scaled}));
}

void PerChannel(KernelCall& call) {
  const bool quantizes = !IsFloat(call.node().type().type);
  std::vector<ValueId> arguments;
  for (const Parameter& parameter : call.parameters())
    arguments.push_back(call.Arg(parameter.name));
  // These kernels take zero points as int64 only, and the first takes scales as float64 only.
  Assembler& a = call.assembler();
  if (quantizes) arguments[1] = a.Cast(arguments[1], DataType::kFloat64);
  if (call.Has("zero_points")) arguments[2] = a.Cast(arguments[2], DataType::kInt64);
  call.Result(call.Apply(
      absl::StrCat("quantized_decomposed::", quantizes ? "" : "de", "quantize_per_channel.out"),
      std::move(arguments)));
}

template <int kDefault>
void Fill(KernelCall& call) {
  Assembler& a = call.assembler();
  const std::string_view name = call.Has("s") ? "s" : "fill_value";
  call.Result(call.Apply("full.out",
                         {a.Ints(call.out()), call.Has(name) ? call.Arg(name) : a.Int(kDefault)}));
}

}  // namespace

std::vector<Kernel> ElementwiseKernels() {
  constexpr bool kAnyOrder = true;
  return {
      {"abs.default abs_.default neg.default neg_.default exp.default exp_.default log.default "
       "log_.default rsqrt.default rsqrt_.default "
       "relu.default relu_.default sigmoid.default sigmoid_.default tanh.default tanh_.default "
       "hardtanh.default hardtanh_.default "
       "leaky_relu.default leaky_relu_.default clamp.default clamp_.default",
       "", "", SameName, kAnyOrder},
      {"sin.default cos.default tan.default atan.default sinh.default cosh.default sqrt.default "
       "asin.default acos.default asinh.default atanh.default "
       "reciprocal.default erf.default expm1.default "
       "log1p.default log2.default log10.default floor.default ceil.default round.default "
       "sign.default trunc.default",
       "", "", SameName, kAnyOrder},

      {"gelu.default elu.default elu_.default", "", "", SameName, kAnyOrder},
      {"selu.default", "", "",
       [](KernelCall& call) { ExponentialUnit(call, 1.6732632423543772, 1.0507009873554805, 1); }},
      {"celu.default", "", "",
       [](KernelCall& call) {
         ExponentialUnit(call, call.Real("alpha"), 1, 1 / call.Real("alpha"));
       }},
      {"exp2.default", "", "",
       [](KernelCall& call) {
         call.Result(call.Apply("pow.Scalar_out", {call.assembler().Real(2), call.In()}));
       }},
      {"softshrink.default", "", "",
       [](KernelCall& call) {
         const ValueId inner = Clamp(call, call.In(), -call.Real("lambd"), call.Real("lambd"));
         call.Result(call.Apply("sub.out", {call.In(), inner, call.assembler().Int(1)}));
       }},
      {"hardshrink.default", "", "",
       [](KernelCall& call) {
         FillUpTo(call, Map(call, "abs.out", {call.In()}), "lambd", call.assembler().Int(0));
       }},
      {"threshold.default", "", "",
       [](KernelCall& call) { FillUpTo(call, call.In(), "threshold", call.Arg("value")); }},
      {"clamp_min.default clamp_max.default", "", "",
       [](KernelCall& call) {
         call.Result(Map(call, "clamp.out", {call.In(), call.Arg("min"), call.Arg("max")}));
       },
       kAnyOrder},
      {"relu6.default relu6_.default", "", "",
       [](KernelCall& call) { call.Result(Clamp(call, call.In(), 0, 6)); }, kAnyOrder},
      {"hardsigmoid.default hardsigmoid_.default", "", "",
       [](KernelCall& call) { call.Result(HardSigmoid(call)); }, kAnyOrder},
      {"hardswish.default hardswish_.default", "", "",
       [](KernelCall& call) { call.Result(Map(call, "mul.out", {call.In(), HardSigmoid(call)})); },
       kAnyOrder},
      {"silu.default silu_.default", "", "",
       [](KernelCall& call) {
         call.Result(Map(call, "mul.out", {call.In(), Map(call, "sigmoid.out", {call.In()})}));
       },
       kAnyOrder},
      {"square.default", "", "",
       [](KernelCall& call) { call.Result(Map(call, "mul.out", {call.In(), call.In()})); },
       kAnyOrder},
      {"softplus.default", "", "", Softplus},
      {"mish.default mish_.default", "", "", Mish, kAnyOrder},
      {"log_sigmoid.default", "", "", LogSigmoid, kAnyOrder},
      {"div.Tensor_mode div_.Tensor_mode div.Scalar_mode floor_divide.default",
       "Tensor self, Operand other, str? rounding_mode=None", "", RoundedDivision},
      {"remainder.Scalar remainder.Tensor", "Tensor self, Operand other", "", Remainder},
      {"prelu.default", "", "", Prelu},
      {"rsub.Scalar rsub.Tensor", "", "",
       [](KernelCall& call) {
         call.Result(
             call.Apply("sub.out", {call.TensorArg("other"), call.In(), call.Arg("alpha")}));
       }},
      {"sum.default", "", "",
       [](KernelCall& call) {
         call.Result(
             call.Apply("sum.IntList_out", {call.In(), call.assembler().None(),
                                            call.assembler().Bool(false), call.Arg("dtype")}));
       }},
      {"quantized_decomposed.quantize_per_channel.default "
       "quantized_decomposed.dequantize_per_channel.default",
       "", "", PerChannel},
      {"full.default scalar_tensor.default zeros.default", "", "", Fill<0>},
      {"ones.default", "", "", Fill<1>},
      {"arange.default arange.start arange.start_step",
       "Scalar start=0, Scalar end, Scalar step=1, any dtype=None, any layout=None, any "
       "device=None, any pin_memory=None",
       "arange.start_out"},
  };
}

}  // namespace nforge::core::cpu
