#include "core/ops/transpose.h"

#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/lowering.h"
#include "core/ops/registry.h"

namespace nforge::core {
namespace {

constexpr Rule kShuffle = {.code = "shuffle",
                           .sentence = "The NPU has no shuffle operators.",
                           .advice = "Write it with reshape and permute.",
                           .rewrite = "It becomes a transpose between reshapes."};

void InferTranspose(Inference& call) {
  const int rank = Rank(call.in());
  if (call.Has("dims") && Rank(call.Axes("dims", rank)) != rank)
    call.Fail("'dims' must list each of the ", rank, " axes");
  call.Axis(call.Int("dim0"), rank);
  call.Axis(call.Int("dim1"), rank);
  if (!call.failed()) call.Result(Permute(call.in(), PermutationOf(call)), call.TypeOf("self"));
}

void LowerTranspose(Lowering& call) {
  call.Result(call.builder().Transpose(call.In(), PermutationOf(call)));
}

// A shuffle views its input in another shape, transposes that, and views the result as `out`.
struct Shuffle {
  Transposition move;
  Shape out;
};

// Nothing if the factor does not divide the axes.
std::optional<Shuffle> ShuffleOf(const Call& call) {
  Shape out = call.in();
  const int rank = Rank(out);
  const int64_t r = call.Int("upscale_factor") + call.Int("downscale_factor") + call.Int("groups");
  if (r < 1 || r > kMaxSizeArgument || rank < 3 || NumElements(out) == 0) return std::nullopt;
  if (call.Has("groups")) {
    if (out[1] % r != 0) return std::nullopt;
    return Shuffle{{{out[0], r, out[1] / r, Product(out, 2, rank)}, {0, 2, 1, 3}}, out};
  }
  const int64_t n = Product(out, 0, rank - 3), c = out[rank - 3], h = out[rank - 2],
                w = out[rank - 1];
  out.resize(rank - 3);
  if (call.Has("upscale_factor")) {
    if (c % (r * r) != 0) return std::nullopt;
    out.insert(out.end(), {c / (r * r), h * r, w * r});
    return Shuffle{{{n, c / (r * r), r, r, h, w}, {0, 1, 4, 2, 5, 3}}, out};
  }
  if (h % r != 0 || w % r != 0) return std::nullopt;
  out.insert(out.end(), {c * r * r, h / r, w / r});
  return Shuffle{{{n, c, h / r, r, w / r, r}, {0, 1, 3, 5, 2, 4}}, out};
}

void InferShuffle(Inference& call) {
  const std::optional<Shuffle> shuffle = ShuffleOf(call);
  if (!shuffle) return call.Fail("its factor does not fit the input ", ToString(call.in()));
  call.Result(shuffle->out, call.TypeOf("self"));
}

void LowerShuffle(Lowering& call) {
  call.RequireOrRewrite(false, kShuffle, "it is ", call.node().shown_op());
  const std::optional<Shuffle> shuffle = ShuffleOf(call);
  if (call.failed() || !shuffle) return;
  ir::Builder& b = call.builder();
  call.Result(b.Transpose(b.Reshape(call.In(), shuffle->move.shape), shuffle->move.permutation));
}

}  // namespace

bool IsTransposition(const Call& call) {
  return FindOperator(call.node().op)->lower == LowerTranspose;
}

Permutation PermutationOf(const Call& call) {
  const int rank = Rank(call.in());
  Permutation order = call.Has("dims") ? call.Ints("dims") : IdentityPermutation(rank);
  for (int64_t& axis : order) axis = WrapAxis(axis, rank);
  if (call.Has("dims") || rank < 2) return order;
  if (call.Has("dim0")) {
    std::swap(order[WrapAxis(call.Int("dim0"), rank)], order[WrapAxis(call.Int("dim1"), rank)]);
  } else {
    std::ranges::reverse(order);
  }
  return order;
}

OperatorList TransposeOperators() {
  return {
      {{"aten.permute_copy.default", "aten.permute.default"},
       QuantizerKind::kMoves,
       "Tensor self, int[] dims",
       InferTranspose,
       LowerTranspose,
       {},
       Role::kView},
      {{"aten.transpose_copy.int", "aten.transpose.int"},
       QuantizerKind::kMoves,
       "Tensor self, int dim0, int dim1",
       InferTranspose,
       LowerTranspose,
       {},
       Role::kView},
      {{"aten.t_copy.default", "aten.t.default", "aten.numpy_T.default"},
       QuantizerKind::kMoves,
       "Tensor self",
       InferTranspose,
       LowerTranspose,
       {},
       Role::kView},
      {{"aten.pixel_shuffle.default"},
       QuantizerKind::kMoves,
       "Tensor self, int upscale_factor",
       InferShuffle,
       LowerShuffle,
       {&kShuffle}},
      {{"aten.pixel_unshuffle.default"},
       QuantizerKind::kMoves,
       "Tensor self, int downscale_factor",
       InferShuffle,
       LowerShuffle,
       {&kShuffle}},
      {{"aten.channel_shuffle.default"},
       QuantizerKind::kMoves,
       "Tensor self, int groups",
       InferShuffle,
       LowerShuffle,
       {&kShuffle}},
  };
}

}  // namespace nforge::core
