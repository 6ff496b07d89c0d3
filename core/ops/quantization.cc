#include "core/ops/quantization.h"

#include <cmath>

#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/target/general_rules.h"

namespace nforge::core {
namespace {

bool IsValidScale(double scale) {
  return scale >= std::numeric_limits<float>::min() && scale <= std::numeric_limits<float>::max();
}

void CheckScales(Inference& call, std::span<const double> scales) {
  if (const auto bad = std::ranges::find_if_not(scales, IsValidScale); bad != scales.end())
    call.Fail("the scale ", *bad, " is not a positive, finite float32");
}

void CheckZeroPoints(Inference& call, std::span<const double> zero_points, DataType type) {
  const auto least = static_cast<double>(MinValue(type)),
             most = static_cast<double>(MaxValue(type));
  const auto bad =
      std::ranges::find_if_not(zero_points, [=](double z) { return z >= least && z <= most; });
  if (bad != zero_points.end())
    call.Fail("the zero point ", *bad, " is outside the range of ", Name(type));
}

// The values of an operand that is a plain constant. Folding checks the ones that are computed.
std::vector<double> StoredValues(const Call& call, std::string_view name) {
  if (!call.Has(name)) return {};
  const Node& node = call.graph()[call.Get(name).node()];
  if (node.kind != Node::kConstant) return {};
  return ir::Constant(node.type().type, node.type().shape, SharedBytes::Borrow(node.data)).Reals();
}

void CheckParameters(Inference& call) {
  const DataType type = call.Type("dtype");
  if (!IsInteger(type) || type == DataType::kInt64)
    return call.Fail("cannot quantize to ", Name(type));
  const int64_t min = call.Int("quant_min"), max = call.Int("quant_max");
  if (min > max || min < MinValue(type) || max > MaxValue(type)) {
    return call.Fail("the range [", min, ", ", max, "] is empty or does not fit ", Name(type));
  }
  if (call.Has("scale")) {
    CheckScales(call, std::array{call.Real("scale")});
    return CheckZeroPoints(call, std::array{call.Real("zero_point")}, type);
  }
  if (call.in().empty()) return call.Fail("a tensor of rank 0 has no channels");
  const int64_t channels = call.in()[call.Axis(call.Int("axis"), Rank(call.in()))];
  for (const std::string_view name : {"scales", "zero_points"}) {
    if (call.Has(name) && NumElements(call.ShapeOf(name)) != channels) {
      return call.Fail("it has ", NumElements(call.ShapeOf(name)), " ", name, " for ", channels,
                       " channels");
    }
  }
  CheckScales(call, StoredValues(call, "scales"));
  CheckZeroPoints(call, StoredValues(call, "zero_points"), type);
}

void InferQuantize(Inference& call) {
  if (!IsFloat(call.TypeOf("input")))
    return call.Fail("its input is ", Name(call.TypeOf("input")), ", not float");
  CheckParameters(call);
  call.Result(call.in(), call.Type("dtype"));
}

void InferDequantize(Inference& call) {
  if (call.TypeOf("input") != call.Type("dtype")) {
    return call.Fail("its input is ", Name(call.TypeOf("input")), ", but 'dtype' is ",
                     Name(call.Type("dtype")));
  }
  CheckParameters(call);
  const DataType type = call.Has("out_dtype") ? call.Type("out_dtype") : DataType::kFloat32;
  if (!IsFloat(type)) return call.Fail("cannot dequantize to ", Name(type));
  call.Result(call.in(), type);
}

// The parameters of a call on a constant.
std::optional<ir::ChannelQuant> ConstantParameters(Lowering& call) {
  if (call.Has("scale")) {
    return ir::ChannelQuant{{static_cast<float>(call.Real("scale"))},
                            {static_cast<int32_t>(call.Int("zero_point"))}};
  }
  const ir::Constant* scales = call.ConstantOf("scales");
  const ir::Constant* zero_points = call.ConstantOf("zero_points");
  if (scales == nullptr || (zero_points == nullptr && call.Has("zero_points"))) return std::nullopt;
  const std::vector<double> reals = scales->Reals();
  if (!std::ranges::all_of(reals, IsValidScale)) return std::nullopt;
  ir::ChannelQuant result{{reals.begin(), reals.end()}, std::vector<int32_t>(reals.size())};
  if (zero_points == nullptr) return result;
  const std::vector<double> offsets = zero_points->Reals();
  if (!std::ranges::all_of(offsets, [](double z) { return std::abs(z) <= kMaxSizeArgument; }))
    return std::nullopt;
  result.zero_points.assign(offsets.begin(), offsets.end());
  return result;
}

template <typename T>
ir::Constant Round(const Call& call, const ir::Constant& input, const ir::ChannelQuant& quant) {
  const std::vector<double> reals = input.Reals();
  const int64_t run = Product(input.shape(), WrapAxis(call.Int("axis"), Rank(input.shape())) + 1,
                              Rank(input.shape()));
  const ir::Interval range = {call.Real("quant_min"), call.Real("quant_max")};
  std::vector<T> stored(reals.size());
  for (size_t i = 0; i < reals.size(); ++i) {
    const size_t channel = i / run % quant.scales.size();
    const double steps =
        std::nearbyint(static_cast<float>(reals[i]) * (1.0F / quant.scales[channel]));
    stored[i] =
        static_cast<T>(range.Clamp((std::isnan(steps) ? 0 : steps) + quant.zero_points[channel]));
  }
  return ir::Constant::FromValues<T>(call.Type("dtype"), input.shape(), stored);
}

ir::Constant FoldQuantize(const Call& call, const ir::Constant& input,
                          const ir::ChannelQuant& quant) {
  // Edge passes wrap a weight's permutation in such a pair.
  if (call.Type("dtype") == DataType::kInt8 && quant.scales.size() == 1 &&
      input.int8_quant() == ir::Quant{quant.scales[0], quant.zero_points[0]} &&
      input.StoredWithin(static_cast<int>(call.Int("quant_min")),
                         static_cast<int>(call.Int("quant_max")))) {
    return input.WithoutQuantization();
  }
  switch (call.Type("dtype")) {
    case DataType::kInt8:
      return Round<int8_t>(call, input, quant);
    case DataType::kUint8:
      return Round<uint8_t>(call, input, quant);
    case DataType::kInt16:
      return Round<int16_t>(call, input, quant);
    default:
      return Round<int32_t>(call, input, quant);
  }
}

void RefuseActivation(Lowering& call) {
  call.Require(false, rules::kActivationType, "it has ", Name(call.Type("dtype")),
               call.Has("scale") ? "" : " per channel");
}

void LowerQuantize(Lowering& call) {
  ir::Builder& b = call.builder();
  ir::TensorId x = call.In();
  if (const ir::Constant* input = b.constant(x)) {
    const std::optional<ir::ChannelQuant> quant = ConstantParameters(call);
    if (!quant) return RefuseActivation(call);
    return call.Result(b.program().AddConstant(FoldQuantize(call, *input, *quant)));
  }
  if (!IsPerTensor8Bit(call)) return RefuseActivation(call);
  const ir::Quant quant = NpuQuant(call);
  // Symmetric quantizers leave out -128. That is one step at saturation, and not worth an operator.
  const int shift = call.Type("dtype") == DataType::kUint8 ? 128 : 0;
  const int min = static_cast<int>(call.Int("quant_min")) - shift,
            max = static_cast<int>(call.Int("quant_max")) - shift;
  if (min > -127 || max < 127) x = b.Clamp(x, {quant.Real(min), quant.Real(max)});
  call.Result(b.Requantize(x, quant));
}

// Only a constant's dequantize comes here. That of an activation lies before the cluster.
void LowerDequantize(Lowering& call) {
  const ir::Constant* input = call.ConstantOf("input");
  std::optional<ir::ChannelQuant> quant =
      input != nullptr ? ConstantParameters(call) : std::nullopt;
  if (!quant) return RefuseActivation(call);
  const int axis = WrapAxis(call.Int("axis"), Rank(call.in()));
  call.Result(call.builder().program().AddConstant(
      input->WithQuantization(*std::move(quant), axis).Signed()));
}

}  // namespace

bool IsPerTensor8Bit(const Call& call) { return call.Has("scale") && Is8Bit(call.Type("dtype")); }

ir::Quant NpuQuant(const Call& call) {
  const int shift = call.Type("dtype") == DataType::kUint8 ? 128 : 0;
  return {static_cast<float>(call.Real("scale")),
          static_cast<int32_t>(call.Int("zero_point")) - shift};
}

OperatorList QuantizationOperators() {
  return {
      {{"quantized_decomposed.quantize_per_tensor.default"},
       QuantizerKind::kNone,
       "Tensor input, Scalar scale, int zero_point, int quant_min, int quant_max, dtype dtype",
       InferQuantize,
       LowerQuantize,
       {},
       Role::kQuantize},
      {{"quantized_decomposed.quantize_per_channel.default"},
       QuantizerKind::kNone,
       "Tensor input, Tensor scales, Tensor zero_points, int axis, int quant_min, int quant_max, "
       "dtype dtype",
       InferQuantize,
       LowerQuantize,
       {},
       Role::kQuantize},
      {{"quantized_decomposed.dequantize_per_tensor.default"},
       QuantizerKind::kNone,
       "Tensor input, Scalar scale, int zero_point, int quant_min, int quant_max, dtype dtype, "
       "dtype? out_dtype=None",
       InferDequantize,
       LowerDequantize,
       {},
       Role::kDequantize},
      {{"quantized_decomposed.dequantize_per_channel.default"},
       QuantizerKind::kNone,
       "Tensor input, Tensor scales, Tensor? zero_points, int axis, int quant_min, int quant_max, "
       "dtype dtype, dtype? out_dtype=None",
       InferDequantize,
       LowerDequantize,
       {},
       Role::kDequantize},
  };
}

}  // namespace nforge::core
