#include "core/backend/executorch/kernels/kernel.h"

namespace nforge::core::cpu {

// Operators that are one kernel with the same arguments. Most new ones are a line here.
namespace {

void TopK(KernelCall& call) {
  CallDirectly(call, "topk.values");
  // The kernel sorts pairs of a value and an index in temporary memory.
  const int axis = WrapAxis(call.Int("dim"), Rank(call.in()));
  int64_t& temporary = call.assembler().program().temporary_bytes;
  temporary = std::max(temporary, 16 * (axis >= 0 && axis < Rank(call.in()) ? call.in()[axis] : 1));
}

// PyTorch takes these two as roots, which differs at minus zero and minus infinity.
void Power(KernelCall& call) {
  const double exponent = call.Real("exponent");
  if (exponent != 0.5 && exponent != -0.5) return CallDirectly(call, "pow.Tensor_Scalar_out");
  call.Result(call.Apply(exponent > 0 ? "sqrt.out" : "rsqrt.out", {call.In()}));
}

}  // namespace

std::vector<Kernel> DirectKernels() {
  constexpr std::string_view kScalar = "Tensor self, Scalar other";
  constexpr std::string_view kPair = "Tensor self, Tensor other";
  constexpr std::string_view kArgExtreme = "Tensor self, int? dim=None, bool keepdim=False";

  return {
      {"add.Tensor add.Scalar add_.Tensor", "", "add.out"},
      {"sub.Tensor sub.Scalar sub_.Tensor", "", "sub.out"},
      {"mul.Tensor mul.Scalar mul_.Tensor", "", "mul.out"},
      {"div.Tensor div.Scalar div_.Tensor", "", "div.out"},
      {"maximum.default", "", "maximum.out"},
      {"minimum.default", "", "minimum.out"},
      {"pow.Tensor_Scalar", "", "", Power},
      {"pow.Tensor_Tensor", "Tensor self, Tensor exponent", "pow.Tensor_Tensor_out"},
      {"pow.Scalar", "Scalar self, Tensor exponent", "pow.Scalar_out"},
      {"fmod.Scalar fmod.Tensor", "Tensor self, Operand other", "fmod.Tensor_out"},

      {"eq.Scalar", kScalar, "eq.Scalar_out"},
      {"ne.Scalar", kScalar, "ne.Scalar_out"},
      {"lt.Scalar", kScalar, "lt.Scalar_out"},
      {"le.Scalar", kScalar, "le.Scalar_out"},
      {"gt.Scalar", kScalar, "gt.Scalar_out"},
      {"ge.Scalar", kScalar, "ge.Scalar_out"},
      {"eq.Tensor", kPair, "eq.Tensor_out"},
      {"ne.Tensor", kPair, "ne.Tensor_out"},
      {"lt.Tensor", kPair, "lt.Tensor_out"},
      {"le.Tensor", kPair, "le.Tensor_out"},
      {"gt.Tensor", kPair, "gt.Tensor_out"},
      {"ge.Tensor", kPair, "ge.Tensor_out"},
      {"logical_and.default", kPair, "logical_and.out"},
      {"logical_or.default", kPair, "logical_or.out"},
      {"logical_not.default", "Tensor self", "logical_not.out"},
      {"bitwise_and.Tensor __and__.Tensor", kPair, "bitwise_and.Tensor_out"},
      {"bitwise_or.Tensor __or__.Tensor", kPair, "bitwise_or.Tensor_out"},
      {"bitwise_not.default", "Tensor self", "bitwise_not.out"},

      {"where.self where.ScalarSelf where.ScalarOther where.Scalar",
       "Tensor condition, Operand self, Operand other", "where.self_out"},
      {"masked_fill.Scalar masked_fill_.Scalar", "", "masked_fill.Scalar_out"},

      {"addmm.default", "", "addmm.out"},
      {"mm.default", "", "mm.out"},
      {"bmm.default", "", "bmm.out"},
      {"mean.dim", "", "mean.out"},
      {"mean.default", "", "mean.dtype_out"},
      {"sum.dim_IntList", "", "sum.IntList_out"},
      {"amax.default", "", "amax.out"},
      {"amin.default", "", "amin.out"},

      {"argmax.default", kArgExtreme, "argmax.out"},
      {"argmin.default", kArgExtreme, "argmin.out"},
      {"topk.default", "Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True", "",
       TopK},
      {"cumsum.default", "Tensor self, int dim, dtype? dtype=None", "cumsum.out"},
      {"var.dim", "", "var.out"},
      {"var.correction", "", "var.correction_out"},
      {"_softmax.default", "", "_softmax.out"},
      {"_log_softmax.default", "Tensor self, int dim, bool half_to_float", "_log_softmax.out"},

      {"embedding.default",
       "Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool "
       "sparse=False",
       "embedding.out"},
      {"index_select.default", "", "index_select.out"},
      {"gather.default", "Tensor self, int dim, Tensor index, bool sparse_grad=False",
       "gather.out"},
      {"flip.default", "", "flip.out"},
      {"cat.default concat.default concatenate.default", "", "cat.out"},
      {"stack.default", "", "stack.out"},
      {"repeat.default", "", "repeat.out"},
      {"slice_copy.Tensor slice.Tensor", "", "slice_copy.Tensor_out"},
      {"select_copy.int select.int", "", "select_copy.int_out"},
      {"pixel_shuffle.default", "", "pixel_shuffle.out"},
      {"pixel_unshuffle.default", "", "pixel_unshuffle.out"},
  };
}

}  // namespace nforge::core::cpu
