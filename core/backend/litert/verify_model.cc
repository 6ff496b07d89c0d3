#include "core/backend/litert/verify_model.h"

#include "absl/strings/str_cat.h"
#include "core/ir/verify.h"

namespace nforge::core::litert {
namespace {

using enum ir::OpKind;

std::string_view FindFault(const ir::Program& model, const ir::Op& op, const Target& target) {
  // Where the chip is not fully known, the converter decides.
  if (target.assumptions.empty() && !target.operators.contains(op.kind))
    return "is not on this chip";
  if (op.kind != kReshape && Rank(model.shape(op.output)) > target.max_transpose_rank)
    return "has too many axes";
  if (op.kind == kRequantize || (op.kind == kClamp && !IsReluLike(op.bounds)))
    return "was not expanded";
  return "";
}

}  // namespace

absl::Status VerifyModel(const ir::Program& model, const Target& target) {
  if (model.phase != ir::Phase::kLaidOut)
    return absl::InternalError("invalid model: it is not laid out");
  if (const absl::Status status = ir::Verify(model); !status.ok())
    return absl::InternalError(absl::StrCat("invalid model: ", status.message()));
  for (const ir::Op& op : model.ops) {
    if (const std::string_view fault = FindFault(model, op, target); !fault.empty())
      return absl::InternalError(absl::StrCat("invalid model: the ", Name(op.kind),
                                              " for node number ", op.source, " ", fault));
  }
  return absl::OkStatus();
}

}  // namespace nforge::core::litert
