#include "core/ops/lowering.h"

#include <utility>

namespace nforge::core {

ir::TensorId Lowering::In(const Value& value) const {
  return value.kind == Value::kNode ? context_.tensor_of(value.node())
                                    : builder().Scalar(value.real);
}

const ir::Constant* Lowering::ConstantOf(std::string_view name) const {
  return Has(name) ? builder().constant(In(name)) : nullptr;
}

void Lowering::Result(ir::TensorId tensor) {
  results_.push_back(
      builder().Reshape(tensor, PadToRank(node().results[results_.size()].shape, 1)));
}

void Lowering::Violate(const Rule& rule, std::string actual) {
  failed_ = true;
  context_.violations.push_back({id(), &rule, std::move(actual)});
}

void LowerAsView(Lowering& call) { call.Result(call.In()); }

}  // namespace nforge::core
