#include "core/litert/shapes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/permutation.h"
#include "core/graph/limits.h"

namespace nforge::core::litert {
namespace {

using enum Builtin;
using Shapes = std::vector<Shape>;

const Shape& ImageOf(const OperatorView& op, int input) {
  const Shape& shape = op.input(input).shape;
  Require(Rank(shape) == 4, "an operand has ", Rank(shape), " axes instead of 4");
  return shape;
}

Shape Broadcasted(const Shape& a, const Shape& b) {
  const std::optional<Shape> out = Broadcast(a, b);
  if (!out) Refuse(ToString(a), " and ", ToString(b), " cannot be broadcast");
  return *out;
}

Shape OfAllOperands(const OperatorView& op) {
  Shape out = op.input(0).shape;
  for (int i = 1; i < op.input_count(); ++i) out = Broadcasted(out, op.input(i).shape);
  return out;
}

Shape OfWindow(const OperatorView& op) {
  const WindowPlan window = WindowPlan::Of(op);
  const Shape& in = ImageOf(op, op.code() == TRANSPOSE_CONV ? 2 : 0);
  int64_t channels = in[3];
  if (op.code() == CONV_2D || op.code() == TRANSPOSE_CONV || op.code() == DEPTHWISE_CONV_2D) {
    const Shape& filter = ImageOf(op, 1);
    channels = filter[op.code() == DEPTHWISE_CONV_2D ? 3 : 0];
    Require(
        NumElements(filter) > 0 && in[3] > 0 &&
            (op.code() == DEPTHWISE_CONV_2D ? filter[0] == 1 && channels % in[3] == 0
             : op.code() == CONV_2D ? in[3] % filter[3] == 0 && channels % (in[3] / filter[3]) == 0
                                    : in[3] == filter[3]),
        "its weights do not fit its input");
  }
  return {in[0], window.output[0], window.output[1], channels};
}

Shape OfFullyConnected(const OperatorView& op) {
  Shape out = op.input(0).shape;
  const Shape& weights = op.input(1).shape;
  Require(Rank(weights) == 2 && weights[1] > 0 && NumElements(out) % weights[1] == 0,
          "its weights do not fit its input");
  if (!op.options<FullyConnectedOptions>(Options::FullyConnected).keeps_axes())
    return {NumElements(out) / weights[1], weights[0]};
  Require(!out.empty() && out.back() == weights[1], "its weights do not fit its input");
  out.back() = weights[0];
  return out;
}

Shape OfBatchMatMul(const OperatorView& op) {
  const auto& options = op.options<BatchMatMulOptions>(Options::BatchMatMul);
  Shape left = op.input(0).shape, right = op.input(1).shape;
  Require(Rank(left) >= 2 && Rank(right) >= 2, "its operands are no matrices");
  if (options.transposes_left()) std::swap(left.back(), left.end()[-2]);
  if (options.transposes_right()) std::swap(right.back(), right.end()[-2]);
  Require(left.back() == right.end()[-2], "its matrices do not fit");
  Shape out = Broadcasted({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  out.insert(out.end(), {left.end()[-2], right.back()});
  return out;
}

Shape OfReduction(const OperatorView& op) {
  const std::vector<bool> is_reduced = ReducedAxes(op);
  const bool keeps_axes = op.options<ReducerOptions>(Options::Reducer).keep_dims();
  Shape out;
  for (size_t axis = 0; axis < is_reduced.size(); ++axis) {
    if (!is_reduced[axis] || keeps_axes)
      out.push_back(is_reduced[axis] ? 1 : op.input(0).shape[axis]);
  }
  return out;
}

Shape OfReshape(const OperatorView& op) {
  Shape out;
  if (op.Has(1) && Rank(op.input(1).shape) == 1 && op.input(1).shape[0] > 0) {
    out = op.Ints(1);
  } else if (const auto* sizes = op.options<ReshapeOptions>(Options::Reshape).new_shape()) {
    out.assign(sizes->begin(), sizes->end());
  }
  // Old converters wrote this for a scalar.
  if (out == Shape{0}) out.clear();
  const int64_t elements = NumElements(op.input(0).shape);
  const auto is_valid = [&out] {
    return std::ranges::all_of(out, [](int64_t size) { return size >= 0; });
  };
  if (auto* const open = std::ranges::find(out, -1); open != out.end()) {
    *open = 1;
    if (is_valid()) *open = elements / std::max<int64_t>(NumElements(out), 1);
  }
  if (!is_valid() || NumElements(out) != elements)
    Refuse("it views ", ToString(op.input(0).shape), " as ", ToString(out));
  return out;
}

Shape OfSqueeze(const OperatorView& op) {
  const Shape& in = op.input(0).shape;
  const auto* axes = op.options<SqueezeOptions>(Options::Squeeze).axes();
  std::vector<bool> is_named(in.size(), flatbuffers::VectorLength(axes) == 0);
  for (size_t i = 0; i < flatbuffers::VectorLength(axes); ++i)
    is_named[RequireAxis(axes->Get(i), Rank(in))] = true;
  Shape out;
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (!is_named[axis] || in[axis] != 1) out.push_back(in[axis]);
  }
  return out;
}

Shape OfJoining(const OperatorView& op) {
  const int axis = AxisOf(op);
  Shape out;
  for (int i = 0; i < op.input_count(); ++i) {
    Shape part = op.input(i).shape;
    Require(part.size() == op.input(0).shape.size(), "its tensors differ in rank");
    if (op.code() == PACK) part.insert(part.begin() + axis, 1);
    if (i > 0) out[axis] = part[axis] += out[axis];
    Require(i == 0 || part == out, "its tensors do not fit together");
    out = part;
  }
  return out;
}

Shapes OfSplitting(const OperatorView& op) {
  Shape part = op.input(op.code() == SPLIT ? 1 : 0).shape;
  const int axis = AxisOf(op);
  const int64_t length = part[axis];
  Dims sizes = op.code() == SPLIT_V
                   ? op.Ints(1)
                   : Dims(op.output_count(), op.code() == UNPACK ? 1 : length / op.output_count());
  const auto total = [&sizes] { return std::accumulate(sizes.begin(), sizes.end(), int64_t{0}); };
  if (auto* const rest = std::ranges::find(sizes, -1); rest != sizes.end())
    *rest = length - 1 - total();
  Require(total() == length, "its parts do not add up to its tensor");
  Shapes parts;
  for (const int64_t size : sizes) {
    part[axis] = size;
    parts.push_back(part);
    if (op.code() == UNPACK) parts.back().erase(parts.back().begin() + axis);
  }
  return parts;
}

Shape OfPad(const OperatorView& op) {
  Shape out = op.input(0).shape;
  const Dims amounts = op.Ints(1);
  Require(amounts.size() == 2 * out.size() && std::ranges::min(amounts) >= 0,
          "it needs two amounts for each axis, which are not negative");
  for (size_t axis = 0; axis < out.size(); ++axis)
    out[axis] += amounts[2 * axis] + amounts[2 * axis + 1];
  return out;
}

Shape OfGather(const OperatorView& op) {
  Shape out = op.input(0).shape;
  const Shape& indices = op.input(1).shape;
  const int axis = AxisOf(op), batch = op.options<GatherOptions>(Options::Gather).batch_dims();
  Require(batch >= 0 && batch <= std::min(axis, Rank(indices)) &&
              std::equal(out.begin(), out.begin() + batch, indices.begin()),
          "its batch axes do not fit");
  out.insert(out.erase(out.begin() + axis), indices.begin() + batch, indices.end());
  return out;
}

Shape OfGatherNd(const OperatorView& op) {
  Shape out = op.input(1).shape;
  const Shape& in = op.input(0).shape;
  Require(!out.empty() && out.back() > 0 && out.back() <= Rank(in),
          "its indices do not fit its tensor");
  const int64_t depth = out.back();
  out.insert(out.erase(out.end() - 1), in.begin() + depth, in.end());
  return out;
}

Shape OfDepthAndSpace(const OperatorView& op) {
  const Shape& in = ImageOf(op, 0);
  const bool to_space = op.code() == DEPTH_TO_SPACE;
  const int64_t b =
      op.options<BlockOptions>(to_space ? Options::DepthToSpace : Options::SpaceToDepth).size();
  Require(
      b > 0 && b <= 4096 && (to_space ? in[3] % (b * b) == 0 : in[1] % b == 0 && in[2] % b == 0),
      "its block size does not fit its input");
  return to_space ? Shape{in[0], in[1] * b, in[2] * b, in[3] / (b * b)}
                  : Shape{in[0], in[1] / b, in[2] / b, in[3] * b * b};
}

Shape OfBatchAndSpace(const OperatorView& op) {
  Shape out = op.input(0).shape;
  const Dims block = op.Ints(1), edges = op.Ints(2);
  Require(Rank(block) <= 2 && Rank(out) == Rank(block) + 2 && edges.size() == 2 * block.size() &&
              std::ranges::min(block) > 0 && std::ranges::max(block) <= 4096 &&
              std::ranges::min(edges) >= 0,
          "its blocks do not fit its input");
  for (size_t i = 0; i < block.size(); ++i) {
    const int64_t edge = edges[2 * i] + edges[2 * i + 1];
    int64_t& divided = op.code() == SPACE_TO_BATCH_ND ? out[i + 1] += edge : out[0];
    Require(divided % block[i] == 0, "its blocks do not fit its input");
    divided /= block[i];
    if (op.code() == SPACE_TO_BATCH_ND) {
      out[0] *= block[i];
    } else {
      out[i + 1] = out[i + 1] * block[i] - edge;
    }
  }
  return out;
}

// The operands that a result's shape depends on by their values.
std::vector<int> SizingInputs(Builtin code) {
  switch (code) {
    case TRANSPOSE_CONV:
    case SPLIT:
    case FILL:
      return {0};
    case RESHAPE:
    case EXPAND_DIMS:
    case TRANSPOSE:
    case PAD:
    case PADV2:
    case MIRROR_PAD:
    case TILE:
    case BROADCAST_TO:
    case MEAN:
    case SUM:
    case REDUCE_MAX:
    case REDUCE_MIN:
    case REDUCE_PROD:
    case REDUCE_ANY:
    case REDUCE_ALL:
    case ARG_MAX:
    case ARG_MIN:
    case RESIZE_BILINEAR:
    case RESIZE_NEAREST_NEIGHBOR:
    case TOPK_V2:
      return {1};
    case SLICE:
    case STRIDED_SLICE:
    case SPLIT_V:
    case SPACE_TO_BATCH_ND:
    case BATCH_TO_SPACE_ND:
      return {1, 2, 3};
    default:
      return {};
  }
}

std::optional<Shape> OfOneResult(const OperatorView& op) {
  Shape in = op.input(0).shape;
  switch (op.code()) {
    case ABS:
    case CAST:
    case CEIL:
    case COS:
    case CUMSUM:
    case DEQUANTIZE:
    case DYNAMIC_UPDATE_SLICE:
    case ELU:
    case EXP:
    case FLOOR:
    case GELU:
    case HARD_SWISH:
    case L2_NORMALIZATION:
    case LEAKY_RELU:
    case LOG:
    case LOGICAL_NOT:
    case LOGISTIC:
    case LOG_SOFTMAX:
    case NEG:
    case QUANTIZE:
    case RELU:
    case RELU6:
    case RELU_0_TO_1:
    case RELU_N1_TO_1:
    case REVERSE_V2:
    case ROUND:
    case RSQRT:
    case SIGN:
    case SIN:
    case SOFTMAX:
    case SQRT:
    case SQUARE:
    case TANH:
    case ZEROS_LIKE:
      return in;
    case ADD:
    case ADD_N:
    case ATAN2:
    case DIV:
    case EQUAL:
    case FLOOR_DIV:
    case FLOOR_MOD:
    case GREATER:
    case GREATER_EQUAL:
    case LESS:
    case LESS_EQUAL:
    case LOGICAL_AND:
    case LOGICAL_OR:
    case MAXIMUM:
    case MINIMUM:
    case MUL:
    case NOT_EQUAL:
    case POW:
    case PRELU:
    case SELECT_V2:
    case SQUARED_DIFFERENCE:
    case SUB:
      return OfAllOperands(op);
    case CONV_2D:
    case DEPTHWISE_CONV_2D:
    case TRANSPOSE_CONV:
    case AVERAGE_POOL_2D:
    case MAX_POOL_2D:
    case L2_POOL_2D:
      return OfWindow(op);
    case MEAN:
    case SUM:
    case REDUCE_MAX:
    case REDUCE_MIN:
    case REDUCE_PROD:
    case REDUCE_ANY:
    case REDUCE_ALL:
      return OfReduction(op);
    case SELECT:
      return op.input(1).shape;
    case FULLY_CONNECTED:
      return OfFullyConnected(op);
    case BATCH_MATMUL:
      return OfBatchMatMul(op);
    case RESHAPE:
      return OfReshape(op);
    case SQUEEZE:
      return OfSqueeze(op);
    case CONCATENATION:
    case PACK:
      return OfJoining(op);
    case SLICE:
    case STRIDED_SLICE:
      return SlicePlan::Of(op).output;
    case PAD:
    case PADV2:
    case MIRROR_PAD:
      return OfPad(op);
    case GATHER:
      return OfGather(op);
    case GATHER_ND:
      return OfGatherNd(op);
    case DEPTH_TO_SPACE:
    case SPACE_TO_DEPTH:
      return OfDepthAndSpace(op);
    case SPACE_TO_BATCH_ND:
    case BATCH_TO_SPACE_ND:
      return OfBatchAndSpace(op);
    case SHAPE:
      return Shape{Rank(in)};
    case FILL:
      return op.Ints(0);
    case BROADCAST_TO: {
      Shape out = op.Ints(1);
      Require(Broadcasted(in, out) == out, "its tensor cannot be broadcast to its shape");
      return out;
    }
    case EXPAND_DIMS:
      in.insert(in.begin() + RequireAxis(op.Int(1), Rank(in) + 1), 1);
      return in;
    case ARG_MAX:
    case ARG_MIN:
      in.erase(in.begin() + RequireAxis(op.Int(1), Rank(in)));
      return in;
    case TRANSPOSE: {
      Permutation order = op.Ints(1);
      for (int64_t& axis : order) axis = RequireAxis(axis, Rank(in));
      Require(order.size() == in.size() && IsPermutation(order), "its order is not one of ",
              Rank(in), " axes");
      return Permute(in, order);
    }
    case TILE: {
      const Dims repeats = op.Ints(1);
      Require(repeats.size() == in.size() && std::ranges::min(repeats) >= 0,
              "it needs one number of repeats for each axis");
      for (int axis = 0; axis < Rank(in); ++axis) in[axis] = NumElements({in[axis], repeats[axis]});
      return in;
    }
    case RESIZE_BILINEAR:
    case RESIZE_NEAREST_NEIGHBOR: {
      const Dims size = op.Ints(1);
      Require(size.size() == 2, "it needs a height and a width");
      return Shape{ImageOf(op, 0)[0], size[0], size[1], in[3]};
    }
    case EMBEDDING_LOOKUP: {
      Shape out = op.input(1).shape;
      Require(Rank(in) == 1 && !out.empty(), "its indices or its table have the wrong rank");
      out[0] = in[0];
      return out;
    }
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
      Require(Rank(in) == 3 && Rank(op.input(8).shape) == 2,
              "its input or its weights have the wrong rank");
      return Shape{in[0], in[1], op.input(8).shape[1]};
    case SVDF: {
      const int64_t rank = op.options<SvdfOptions>(Options::Svdf).rank();
      Require(Rank(in) == 2 && Rank(op.input(1).shape) == 2 && rank > 0,
              "its input or its weights have the wrong rank");
      return Shape{in[0], op.input(1).shape[0] / rank};
    }
    default:
      return std::nullopt;
  }
}

}  // namespace

WindowPlan WindowPlan::Of(const OperatorView& op) {
  WindowPlan plan;
  Padding padding = Padding::VALID;
  const auto read = [&](const auto& options) {
    plan.stride = {options.stride_h(), options.stride_w()};
    plan.activation = options.activation();
    padding = options.padding();
    if constexpr (requires { options.dilation_h(); })
      plan.dilation = {options.dilation_h(), options.dilation_w()};
    if constexpr (requires { options.filter_h(); }) {
      plan.size = {options.filter_h(), options.filter_w()};
    } else {
      plan.size = {ImageOf(op, 1)[1], ImageOf(op, 1)[2]};
    }
  };
  if (op.code() == CONV_2D) {
    read(op.options<ConvOptions>(Options::Conv));
  } else if (op.code() == DEPTHWISE_CONV_2D) {
    read(op.options<DepthwiseConvOptions>(Options::DepthwiseConv));
  } else if (op.code() == TRANSPOSE_CONV) {
    read(op.options<TransposeConvOptions>(Options::TransposeConv));
  } else {
    read(op.options<PoolOptions>(Options::Pool));
  }
  // A transposed convolution has the padding of the convolution from its result to its input.
  const Shape image = op.code() == TRANSPOSE_CONV ? op.Ints(0) : ImageOf(op, 0);
  Require(Rank(image) == 4, "its result is no image");
  for (const int i : {0, 1}) {
    Require(std::min({plan.size[i], plan.stride[i], plan.dilation[i], image[1 + i]}) > 0 &&
                std::max({plan.size[i], plan.stride[i], plan.dilation[i]}) <= 1 << 20 &&
                image[1 + i] <= INT32_MAX,
            "its window, stride or dilation is out of range");
    const int64_t extent = (plan.size[i] - 1) * plan.dilation[i] + 1;
    const int64_t windows = CeilDiv(
        padding == Padding::SAME ? image[1 + i] : image[1 + i] - extent + 1, plan.stride[i]);
    Require(windows > 0, "its window is larger than its input");
    plan.before[i] =
        std::max<int64_t>((windows - 1) * plan.stride[i] + extent - image[1 + i], 0) / 2;
    plan.output[i] = op.code() == TRANSPOSE_CONV ? image[1 + i] : windows;
  }
  return plan;
}

SlicePlan SlicePlan::Of(const OperatorView& op) {
  const Shape& in = op.input(0).shape;
  SlicePlan plan = {Dims(in.size()), in, Dims(in.size(), 1)};
  const Dims begin = op.Ints(1), end = op.Ints(2);
  if (op.code() == SLICE) {
    Require(begin.size() == in.size() && end.size() == in.size(),
            "it needs a start and a size for each axis");
    for (int axis = 0; axis < Rank(in); ++axis) {
      plan.counts[axis] = end[axis] == -1 ? in[axis] - begin[axis] : end[axis];
      Require(
          begin[axis] >= 0 && plan.counts[axis] >= 0 && begin[axis] + plan.counts[axis] <= in[axis],
          "a slice is outside its tensor");
    }
    return {begin, plan.counts, plan.steps, plan.counts};
  }
  const auto& options = op.options<StridedSliceOptions>(Options::StridedSlice);
  const Dims steps = op.Ints(3);
  Require(end.size() == begin.size() && steps.size() == begin.size() && Rank(begin) < 31,
          "its bounds do not fit each other");
  int axis = 0;
  for (int i = 0; i < Rank(begin); ++i) {
    const auto has = [&i](int mask) { return (mask >> i & 1) != 0; };
    if (has(options.ellipsis_mask())) {
      int later = 0;
      for (int j = i + 1; j < Rank(begin); ++j) later += 1 - (options.new_axis_mask() >> j & 1);
      while (axis < Rank(in) - later) plan.output.push_back(in[axis++]);
      continue;
    }
    if (has(options.new_axis_mask())) {
      plan.output.push_back(1);
      continue;
    }
    Require(axis < Rank(in) && steps[i] != 0, "its bounds do not fit its input");
    const int64_t length = in[axis], backwards = steps[i] < 0 ? 1 : 0;
    const auto bound = [&](int64_t index) {
      return std::clamp(index < 0 ? index + length : index, -backwards, length - backwards);
    };
    const int64_t first = has(options.begin_mask()) ? (length - 1) * backwards : bound(begin[i]);
    const int64_t last = has(options.end_mask())
                             ? (backwards != 0 ? -1 : length)
                             : bound(options.end_is_offset() ? first + end[i] : end[i]);
    plan.starts[axis] = first;
    if (has(options.shrink_axis_mask())) {
      Require(first >= 0 && first < length, "it picks an element outside its tensor");
      plan.counts[axis++] = 1;
      continue;
    }
    plan.counts[axis] = CeilDiv(std::max<int64_t>(backwards != 0 ? first - last : last - first, 0),
                                std::abs(steps[i]));
    plan.steps[axis] = plan.counts[axis] > 1 ? steps[i] : 1;
    plan.output.push_back(plan.counts[axis++]);
  }
  plan.output.insert(plan.output.end(), in.begin() + axis, in.end());
  return plan;
}

Dims NearestSamples(const ResizeNearestOptions& options, int64_t length, int64_t count) {
  const int64_t corner = options.align_corners() && count > 1 ? 1 : 0;
  const float step = static_cast<float>(length - corner) / static_cast<float>(count - corner);
  Dims samples;
  for (int64_t i = 0; i < count; ++i) {
    const float at = (static_cast<float>(i) + (options.half_pixel_centers() ? 0.5F : 0)) * step;
    samples.push_back(
        std::min(static_cast<int64_t>(options.align_corners() ? std::round(at) : at), length - 1));
  }
  return samples;
}

int AxisOf(const OperatorView& op) {
  const int rank = Rank(op.input(op.code() == SPLIT ? 1 : 0).shape);
  switch (op.code()) {
    case CONCATENATION:
      return RequireAxis(op.options<ConcatenationOptions>(Options::Concatenation).axis(), rank);
    case PACK:
      return RequireAxis(op.options<PackOptions>(Options::Pack).axis(), rank + 1);
    case UNPACK:
      return RequireAxis(op.options<PackOptions>(Options::Unpack).axis(), rank);
    case GATHER:
      return RequireAxis(op.options<GatherOptions>(Options::Gather).axis(), rank);
    default:
      return RequireAxis(op.Int(op.code() == SPLIT ? 0 : 2), rank);
  }
}

std::vector<bool> ReducedAxes(const OperatorView& op) {
  std::vector<bool> is_reduced(op.input(0).shape.size());
  if (NumElements(op.input(1).shape) == 0 || is_reduced.empty()) return is_reduced;
  for (const int64_t axis : op.Ints(1))
    is_reduced[RequireAxis(axis, Rank(op.input(0).shape))] = true;
  return is_reduced;
}

std::optional<Shapes> InferShapes(const OperatorView& op) {
  if (!op.Has(0) || op.output_count() == 0) return std::nullopt;
  for (const int input : SizingInputs(op.code())) {
    if (op.Has(input) && !op.IsConstant(input) && NumElements(op.input(input).shape) > 0)
      return std::nullopt;
  }
  Shapes shapes;
  if (op.code() == SPLIT || op.code() == SPLIT_V || op.code() == UNPACK) {
    shapes = OfSplitting(op);
  } else if (op.code() == TOPK_V2) {
    Shape out = op.input(0).shape;
    Require(!out.empty() && op.Int(1) <= out.back(), "it wants more elements than there are");
    out.back() = op.Int(1);
    shapes = {out, out};
  } else if (std::optional<Shape> shape = OfOneResult(op)) {
    shapes = {*std::move(shape)};
  } else {
    return std::nullopt;
  }
  Require(std::ssize(shapes) == op.output_count(), "it has ", op.output_count(),
          " outputs instead of ", shapes.size());
  for (const Shape& shape : shapes) {
    if (!IsPlausible(shape)) Refuse("its result has the shape ", ToString(shape));
  }
  return shapes;
}

bool IsPlausible(const Shape& shape) {
  Shape nonempty = shape;
  for (int64_t& size : nonempty) size = size < 0 ? INT64_MAX : std::max<int64_t>(size, 1);
  return Rank(shape) <= kMaxGraphRank && NumElements(nonempty) <= INT32_MAX;
}

}  // namespace nforge::core::litert
