#include <cmath>
#include <limits>
#include <numbers>

#include "core/base/refusal.h"
#include "core/frontend/spelling/definition.h"
#include "core/frontend/spelling/einsum.h"
#include "core/frontend/translation/layers.h"

namespace nforge::core::spelling {
namespace {

using C = SpelledCall;
using R = Results;

constexpr double kLargest = std::numeric_limits<float>::max();

R OfTwo(C& c, std::string_view name) {
  const Term x = c.In();
  return Combine(name, x, Scaled(c.In("other"), c.Real("alpha", 1)));
}

R Compared(C& c, std::string_view name) {
  const Term x = c.In();
  return Compare(name, x, c.In("other"));
}

R Clip(C& c) {
  Term x = c.In();
  if (c.Get("min").kind != Value::kNode && c.Get("max").kind != Value::kNode)
    return x.Clamped(c.Real("min", -ir::kInfinity), c.Real("max", ir::kInfinity));
  if (c.Has("min")) x = Max(x, c.In("min"));
  return c.Has("max") ? Min(x, c.In("max")) : x;
}

R Lerp(C& c) {
  const Term start = c.In(), way = c.In("end") - start;
  return start + way * c.In("weight");
}

R AddProduct(C& c) {
  const Term x = c.In(), first = c.In("tensor1"), second = c.In("tensor2");
  return x + Scaled(c.Is("addcmul") ? first * second : first / second, c.Real("value", 1));
}

R AddMatrixProduct(C& c, std::string_view left, std::string_view right) {
  const Term first = c.In(left);
  Term product = Multiplied(first, c.In(right));
  if (c.Is("addbmm")) product = product.Sum({0});
  product = Scaled(product, c.Real("alpha", 1));
  return c.Real("beta", 1) == 0 ? product : product + Scaled(c.In(), c.Real("beta", 1));
}

R VectorProduct(C& c, std::string_view right) {
  const Term x = c.In();
  return Multiplied(x, c.In(right));
}

Term Flags(const Term& x) { return x.type() == DataType::kBool ? x : Compare("ne", x, 0); }

R Logical(C& c, std::string_view name) {
  Require(c.out().type == DataType::kBool, "it works on the bits of integers");
  const Term x = Flags(c.In()).Real(), y = Flags(c.In("other")).Real();
  return name == "xor" ? Compare("ne", x, y) : Compare("gt", x + y, name == "or" ? 0.5 : 1.5);
}

R AnyOrAll(C& c) {
  const Term x = Flags(c.In());
  return Compare("gt", x.Reduced(c.Is("any") ? "amax.default" : "amin.default", c.Axes(x)), 0.5);
}

R NanToNumber(C& c) {
  const Term x = c.In(), known = Where(Compare("ne", x, x), c.Real("nan"), x);
  const Term below = Where(Compare("gt", x, kLargest), c.Real("posinf", kLargest), known);
  return Where(Compare("lt", x, -kLargest), c.Real("neginf", -kLargest), below);
}

R Angle(C& c) {
  const Term y = c.In().Real(), x = c.In("other").Real();
  const Term plain = Where(Compare("eq", y, 0), 0, (y / x).Apply("atan"));
  const Term turn = Where(Compare("lt", y, 0), y.Number(-std::numbers::pi), std::numbers::pi);
  return Where(Compare("lt", x, 0), plain + turn, plain);
}

R LogSumExp(C& c) {
  const Term x = c.In(), top = x.Reduced("amax.default", c.Axes(x)).Clamped(-kLargest, kLargest);
  return (x - top).Apply("exp").Sum(c.Axes(x)).Apply("log") + top;
}

R LogAddExp(C& c) {
  const Term x = c.In(), y = c.In("other"), top = Max(x, y);
  return top + (Min(x, y) - top.Clamped(-kLargest, kLargest)).Apply("exp").Apply("log1p");
}

R Deviation(C& c) {
  const Term x = c.In();
  const Dims axes = c.Axes(x);
  const Term mean = x.Reduced("mean.dim", axes);
  const Term variance =
      x.With(x.g().Call("aten.var.correction",
                        {{"self", x.ref()},
                         {"dim", axes},
                         {"correction", c.Real("correction", c.Real("unbiased", 1))},
                         {"keepdim", true}},
                        x.type(), mean.shape()));
  const Term spread = c.Is("var") || c.Is("var_mean") ? variance : variance.Apply("sqrt");
  return c.results().size() == 2 ? R({spread, mean}) : R(spread);
}

Term Length(const Term& x, const Dims& axes, double order) {
  if (order == 2) return x.Apply("square").Sum(axes).Apply("sqrt");
  if (order == 1) return x.Apply("abs").Sum(axes);
  if (std::isinf(order))
    return x.Apply("abs").Reduced(order > 0 ? "amax.default" : "amin.default", axes);
  Require(order > 0, "its order is ", order);
  const auto power = [](const Term& base, double exponent) {
    return base.With(base.g().Call("aten.pow.Tensor_Scalar",
                                   {{"self", base.ref()}, {"exponent", exponent}}, base.type(),
                                   base.shape()));
  };
  return power(power(x.Apply("abs"), order).Sum(axes), 1 / order);
}

R Norm(C& c) {
  const Term x = c.In();
  Require(!c.Has("ord") || c.Axes(x).size() == 1, "it is the norm of a matrix");
  return Length(x, c.Axes(x), c.Real("p", c.Real("ord", 2)));
}

Term Distances(const Term& a, const Term& b, double order) {
  Shape rows = a.shape(), columns = b.shape();
  Require(Rank(rows) >= 2 && Rank(columns) >= 2, "its operands are no matrices");
  rows.insert(rows.end() - 1, 1);
  columns.insert(columns.end() - 2, 1);
  const Term first = a.Viewed(rows);
  return Length(first - b.Viewed(columns), {-1}, order);
}

R DistancesWithin(C& c) {
  const Term x = c.In(), all = Distances(x, x, c.Real("p", 2));
  const int64_t count = x.size(0);
  Require(count <= 1024, "it has over 1024 rows");
  Dims pairs;
  for (int64_t i = 0; i < count * count; ++i) {
    if (i % count > i / count) pairs.push_back(i);
  }
  return all.Viewed({all.count()}).Taken(0, std::move(pairs));
}

R CosineSimilarity(C& c) {
  const Dims axis = {c.Int("dim", 1)};
  const Term a = c.In("x1"), b = c.In("x2"),
             zeros = a.Filled(DataType::kFloat32, (a * b).shape(), 0);
  const auto unit = [&](const Term& x) {
    const Term whole = x.Expanded(zeros.shape());
    return whole / Length(whole, axis, 2).Clamped(c.Real("eps", 1e-8), ir::kInfinity);
  };
  const Term first = unit(a);
  return (first * unit(b)).Sum(axis);
}

R ProductOfAll(C& c) {
  Term x = c.In();
  for (const int64_t axis : c.Axes(x)) x = ProductAlong(x, axis);
  return x;
}

R ExtremeAndIndex(C& c) {
  const Term x = c.In();
  return {{x.Reduced(c.Is("max") ? "amax.default" : "amin.default", {c.Int("dim")}),
           x.IndexOfExtreme(c.Int("dim"), c.Is("max"))}};
}

R Difference(C& c) {
  const int64_t axis = c.Int("dim", -1);
  Term x = Joined(std::vector{c.Optional("prepend"), c.In(), c.Optional("append")}, axis);
  for (int64_t round = 0; round < c.Int("n", 1); ++round) {
    const Term later = x.Sliced(axis, 1, x.size(axis) - 1);
    x = later - x.Sliced(axis, 0, x.size(axis) - 1);
  }
  return x;
}

R Logit(C& c) {
  const Term x = c.Has("eps") ? c.In().Clamped(c.Real("eps"), 1 - c.Real("eps")) : c.In();
  return (x / (1 - x)).Apply("log");
}

R Gated(C& c) {
  const Term x = c.In();
  const int64_t axis = c.Int("dim", -1), half = x.size(axis) / 2;
  const Term value = x.Sliced(axis, 0, half);
  return value * x.Sliced(axis, half, half).Apply("sigmoid");
}

constexpr Definition kArithmetic[] = {
    {"clip.default clip.Tensor clamp.Tensor clamp_min.Tensor clamp_max.Tensor", Clip},
    {"max.other", [](C& c) { return OfTwo(c, "maximum.default"); }},
    {"min.other", [](C& c) { return OfTwo(c, "minimum.default"); }},
    {"multiply.Tensor multiply.Scalar", [](C& c) { return OfTwo(c, "mul.Tensor"); }},
    {"subtract.Tensor subtract.Scalar", [](C& c) { return OfTwo(c, "sub.Tensor"); }},
    {"divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar",
     [](C& c) -> R {
       const Term x = c.In();
       return x / c.In("other");
     }},
    {"greater.Tensor greater.Scalar", [](C& c) { return Compared(c, "gt"); }},
    {"greater_equal.Tensor greater_equal.Scalar", [](C& c) { return Compared(c, "ge"); }},
    {"less.Tensor less.Scalar", [](C& c) { return Compared(c, "lt"); }},
    {"less_equal.Tensor less_equal.Scalar", [](C& c) { return Compared(c, "le"); }},
    {"not_equal.Tensor not_equal.Scalar", [](C& c) { return Compared(c, "ne"); }},
    {"absolute.default", [](C& c) -> R { return c.In().Apply("abs"); }},
    {"negative.default", [](C& c) -> R { return c.In().Apply("neg"); }},
    {"special_expit.default", [](C& c) -> R { return c.In().Apply("sigmoid"); }},
    {"special_erf.default", [](C& c) -> R { return c.In().Apply("erf"); }},
    {"arccos.default", [](C& c) -> R { return c.In().Apply("acos"); }},
    {"arcsin.default", [](C& c) -> R { return c.In().Apply("asin"); }},
    {"arctan.default", [](C& c) -> R { return c.In().Apply("atan"); }},
    {"fix.default", [](C& c) -> R { return c.In().Apply("trunc"); }},
    {"sgn.default", [](C& c) -> R { return c.In().Apply("sign"); }},
    {"frac.default",
     [](C& c) -> R {
       const Term x = c.In();
       return x - x.Apply("trunc");
     }},
    {"erfc.default", [](C& c) -> R { return 1 - c.In().Apply("erf"); }},
    {"acosh.default",
     [](C& c) -> R {
       const Term x = c.In();
       return (x + (x.Apply("square") - 1).Apply("sqrt")).Apply("log");
     }},
    {"hypot.default",
     [](C& c) -> R {
       const Term x = c.In().Apply("square");
       return (x + c.In("other").Apply("square")).Apply("sqrt");
     }},
    {"deg2rad.default", [](C& c) -> R { return c.In() * (std::numbers::pi / 180); }},
    {"rad2deg.default", [](C& c) -> R { return c.In() * (180 / std::numbers::pi); }},
    {"logit.default", Logit},
    {"atan2.default arctan2.default", Angle},
    {"lerp.Scalar lerp.Tensor", Lerp},
    {"addcmul.default addcdiv.default", AddProduct},
    {"glu.default", Gated},
    {"diff.default", Difference},
    {"isnan.default",
     [](C& c) -> R {
       const Term x = c.In();
       return Compare("ne", x, x);
     }},
    {"isinf.default", [](C& c) -> R { return Compare("gt", c.In().Apply("abs"), kLargest); }},
    {"isfinite.default", [](C& c) -> R { return Compare("le", c.In().Apply("abs"), kLargest); }},
    {"nan_to_num.default", NanToNumber},
    {"logical_xor.default bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor",
     [](C& c) { return Logical(c, "xor"); }},
    {"bitwise_and.Scalar __and__.Scalar __iand__.Tensor", [](C& c) { return Logical(c, "and"); }},
    {"bitwise_or.Scalar __or__.Scalar __ior__.Tensor", [](C& c) { return Logical(c, "or"); }},
    {"any.default any.dim any.dims all.default all.dim all.dims", AnyOrAll},
    {"prod.default prod.dim_int", ProductOfAll},
    {"max.dim min.dim", ExtremeAndIndex},
    {"max.default",
     [](C& c) -> R {
       const Term x = c.In();
       return x.Reduced("amax.default", c.Axes(x));
     }},
    {"min.default",
     [](C& c) -> R {
       const Term x = c.In();
       return x.Reduced("amin.default", c.Axes(x));
     }},
    {"aminmax.default",
     [](C& c) -> R {
       const Term x = c.In();
       return {{x.Reduced("amin.default", c.Axes(x)), x.Reduced("amax.default", c.Axes(x))}};
     }},
    {"logsumexp.default", LogSumExp},
    {"logaddexp.default", LogAddExp},
    {"var.default std.default std.dim std.correction var_mean.default var_mean.dim "
     "var_mean.correction std_mean.default std_mean.dim std_mean.correction",
     Deviation},
    {"norm.Scalar norm.ScalarOpt_dim linalg_norm.default frobenius_norm.dim", Norm},
    {"cdist.default _cdist_forward.default",
     [](C& c) -> R {
       const Term x = c.In("x1");
       return Distances(x, c.In("x2"), c.Real("p", 2));
     }},
    {"pdist.default _pdist_forward.default", DistancesWithin},
    {"cosine_similarity.default", CosineSimilarity},
    {"_safe_softmax.default",
     [](C& c) -> R {
       const Term x = c.In();
       return x.With(
                  Softmax(x.g(), x.Clamped(-kLargest, ir::kInfinity).ref(), x.Axis(c.Int("dim")))) *
              Compare("ge", x, -kLargest);
     }},
    {"outer.default ger.default",
     [](C& c) -> R {
       const Term x = c.In(), column = x.Viewed({x.count(), 1});
       return column * c.In("vec2");
     }},
    {"mv.default", [](C& c) { return VectorProduct(c, "vec"); }},
    {"dot.default", [](C& c) { return VectorProduct(c, "tensor"); }},
    {"addmv.default", [](C& c) { return AddMatrixProduct(c, "mat", "vec"); }},
    {"baddbmm.default addbmm.default",
     [](C& c) { return AddMatrixProduct(c, "batch1", "batch2"); }},
    {"einsum.default", [](C& c) -> R { return Einsum(c.Get("equation").text, c.List("tensors")); }},
};

}  // namespace

std::span<const Definition> ArithmeticDefinitions() { return kArithmetic; }

}  // namespace nforge::core::spelling
