#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"

namespace nforge::core {
namespace {

constexpr Rule kIdentity = {.code = "identity",
                            .sentence = "NXP's backend has no converter for this copy of a tensor.",
                            .advice = "Remove it from the model.",
                            .rewrite = "It is left out."};

constexpr Rule kTrainingMode = {"training_mode", "Dropout must be switched off.",
                                "Call model.eval() before exporting."};

// Fills in a size of -1.
Shape ResolveSizes(Inference& call, Shape sizes, int64_t elements) {
  const auto unknown = std::ranges::find(sizes, -1);
  const Shape given = sizes;
  if (unknown != sizes.end()) *unknown = 1;
  const bool valid = std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; });
  if (valid && unknown != sizes.end() && NumElements(sizes) > 0)
    *unknown = elements / NumElements(sizes);
  if (!valid || NumElements(sizes) != elements)
    call.Fail("cannot view ", elements, " elements as ", ToString(given));
  return sizes;
}

void SetView(Inference& call, Shape shape) { call.Result(std::move(shape), call.TypeOf("self")); }

void InferView(Inference& call) {
  const Shape sizes =
      call.Has("other") ? call.ShapeOf("other") : call.Ints(call.Has("size") ? "size" : "shape");
  SetView(call, ResolveSizes(call, sizes, NumElements(call.in())));
}

void InferFlatten(Inference& call) {
  Shape out = PadToRank(call.in(), 1);
  const int first = call.Axis(call.Int("start_dim"), Rank(out)),
            last = call.Axis(call.Int("end_dim"), Rank(out));
  if (first > last) return call.Fail("'start_dim' comes after 'end_dim'");
  out[first] = Product(out, first, last + 1);
  out.erase(out.begin() + first + 1, out.begin() + last + 1);
  SetView(call, out);
}

void InferUnflatten(Inference& call) {
  Shape out = PadToRank(call.in(), 1);
  const int axis = call.Axis(call.Int("dim"), Rank(out));
  const Shape sizes = ResolveSizes(call, call.Ints("sizes"), out[axis]);
  out.insert(out.erase(out.begin() + axis), sizes.begin(), sizes.end());
  SetView(call, out);
}

void InferSqueeze(Inference& call) {
  const Shape& in = call.in();
  const Dims axes = call.Has("dim") ? call.Axes("dim", Rank(in)) : IdentityPermutation(Rank(in));
  Shape out;
  for (int axis = 0; axis < Rank(in); ++axis) {
    if (in[axis] != 1 || std::ranges::count(axes, axis) == 0) out.push_back(in[axis]);
  }
  SetView(call, out);
}

void InferUnsqueeze(Inference& call) {
  Shape out = call.in();
  out.insert(out.begin() + call.Axis(call.Int("dim"), Rank(out) + 1), 1);
  SetView(call, out);
}

void InferCast(Inference& call) {
  call.Result(call.in(), call.Has("dtype") ? call.Type("dtype") : call.TypeOf("self"));
}

void LowerIdentity(Lowering& call) {
  call.RequireOrRewrite(false, kIdentity, "it is ", call.node().shown_op());
  call.Require(!call.Bool("train") || call.Real("p") == 0, kTrainingMode, "train is True");
  if (!call.failed()) LowerAsView(call);
}

}  // namespace

OperatorList ViewOperators() {
  const auto view = [](std::vector<std::string_view> names, std::string_view signature,
                       void (*infer)(Inference&)) {
    return Operator{std::move(names), QuantizerKind::kMoves, signature, infer, LowerAsView, {},
                    Role::kView};
  };
  const auto identity = [](std::vector<std::string_view> names, std::string_view signature,
                           void (*infer)(Inference&)) {
    return Operator{std::move(names), QuantizerKind::kMoves, signature,  infer,
                    LowerIdentity,    {&kIdentity},          Role::kView};
  };
  const auto dropout = [](std::vector<std::string_view> names, std::string_view signature) {
    return Operator{std::move(names), QuantizerKind::kMoves,        signature,  InferSameTensor,
                    LowerIdentity,    {&kIdentity, &kTrainingMode}, Role::kView};
  };
  return {
      view({"aten.view_copy.default", "aten.view.default", "aten._unsafe_view.default"},
           "Tensor self, int[] size", InferView),
      view({"aten.reshape.default"}, "Tensor self, int[] shape", InferView),
      view({"aten.view_as.default", "aten.reshape_as.default"}, "Tensor self, Tensor other",
           InferView),
      view({"aten.flatten.using_ints"}, "Tensor self, int start_dim=0, int end_dim=-1",
           InferFlatten),
      view({"aten.unflatten.int"}, "Tensor self, int dim, int[] sizes", InferUnflatten),
      view({"aten.squeeze_copy.dim", "aten.squeeze_copy.dims", "aten.squeeze.dim",
            "aten.squeeze.dims"},
           "Tensor self, int[] dim", InferSqueeze),
      view({"aten.squeeze_copy.default", "aten.squeeze.default"}, "Tensor self", InferSqueeze),
      view({"aten.unsqueeze_copy.default", "aten.unsqueeze.default"}, "Tensor self, int dim",
           InferUnsqueeze),
      view({"aten.clone.default", "aten.contiguous.default"}, "Tensor self, any memory_format=None",
           InferSameTensor),
      view({"dim_order_ops._clone_dim_order.default"},
           "Tensor self, bool non_blocking=False, int[]? dim_order=None", InferSameTensor),
      identity({"aten.alias_copy.default", "aten.alias.default", "aten.detach_copy.default",
                "aten.detach.default", "aten.detach_.default", "aten.lift_fresh_copy.default"},
               "Tensor self", InferSameTensor),
      identity({"dim_order_ops._to_dim_order_copy.default"},
               "Tensor self, dtype? dtype=None, any layout=None, any device=None, bool? "
               "pin_memory=None, bool non_blocking=False, int[]? dim_order=None",
               InferCast),
      identity({"aten._to_copy.default"},
               "Tensor self, dtype? dtype=None, any layout=None, any device=None, bool? "
               "pin_memory=None, bool non_blocking=False, any memory_format=None",
               InferCast),
      identity({"aten.to.dtype"},
               "Tensor self, dtype dtype, bool non_blocking=False, bool copy=False, any "
               "memory_format=None",
               InferCast),
      identity({"aten.to.dtype_layout", "aten.to.device"},
               "Tensor self, dtype? dtype=None, any layout=None, any device=None, bool? "
               "pin_memory=None, bool non_blocking=False, bool copy=False, any memory_format=None",
               InferCast),
      identity({"aten.type_as.default"}, "Tensor self, Tensor other",
               [](Inference& call) { call.Result(call.in(), call.TypeOf("other")); }),
      dropout({"aten.dropout.default", "aten.feature_dropout.default"},
              "Tensor input, Scalar p, bool train"),
      dropout({"aten.dropout_.default", "aten.feature_dropout_.default"},
              "Tensor self, Scalar p, bool train"),
      {{"aten._assert_tensor_metadata.default"},
       QuantizerKind::kNone,
       "Tensor a, int[]? size=None, int[]? stride=None, dtype? dtype=None, any device=None, any "
       "layout=None",
       [](Inference&) {},
       nullptr,
       {},
       Role::kAssertion},
  };
}

}  // namespace nforge::core
