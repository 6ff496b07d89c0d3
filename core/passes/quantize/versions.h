#ifndef NFORGE_CORE_PASSES_QUANTIZE_VERSIONS_H_
#define NFORGE_CORE_PASSES_QUANTIZE_VERSIONS_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/ir/builder.h"
#include "core/passes/quantize/quantize.h"

namespace nforge::core {

// The quantized program as it grows. One tensor of the sketch may have several versions in it, each
// with other parameters. The primary one holds all values that matter, so any other can be made
// from it. An `id` is the sketch's, and a `version` the quantized program's.
class Versions {
 public:
  Versions(const ir::Program& sketch, RewriteLevel level, std::vector<Violation>& violations,
           QuantizedProgram& result)
      : sketch_(sketch),
        level_(level),
        violations_(violations),
        result_(result),
        builder_(result.program),
        tensors_(sketch.tensors.size()) {}

  // The node that the next operators, roundings and violations are about.
  void set_source(NodeId source) { source_ = source; }
  ir::Builder& builder() { return builder_; }

  ir::Quant QuantOf(ir::TensorId version) const { return result_.program.quant(version); }
  std::span<const ir::TensorId> All(ir::TensorId id) const { return tensors_[id].all; }
  // -1 if there is none.
  ir::TensorId Find(ir::TensorId id, ir::Quant quant) const;
  bool IsPrimary(ir::TensorId id, ir::TensorId version) const {
    return tensors_[id].primary == version;
  }

  // These two round a constant, or requantize, where the version is not there yet.
  ir::TensorId Primary(ir::TensorId id);
  ir::TensorId With(ir::TensorId id, ir::Quant quant);

  ir::TensorId Add(ir::TensorId id, ir::TensorId version);
  void SetPrimary(ir::TensorId id, ir::TensorId version) {
    tensors_[id].primary = Add(id, version);
  }

  // For a version that is rounded where the graph is not.
  void MarkRounded(ir::TensorId version);
  // What all of those and the composites add, as AddedNoiseRatio gives it.
  double AddedNoise();
  void CheckNoise(double ratio);

  template <typename... Parts>
  void Violate(const Rule& rule, const Parts&... actual) {
    violations_.push_back({source_, &rule, absl::StrCat(actual...)});
  }

 private:
  struct OfTensor {
    ir::TensorId primary = -1;
    absl::InlinedVector<ir::TensorId, 2> all;
  };

  ir::TensorId QuantizeConstant(const ir::Constant& constant);

  const ir::Program& sketch_;
  const RewriteLevel level_;
  std::vector<Violation>& violations_;
  QuantizedProgram& result_;
  ir::Builder builder_;
  std::vector<OfTensor> tensors_;
  std::vector<bool> rounded_;
  NodeId source_ = kNoNode;
};

// For a violation.
std::string InWords(ir::Quant quant);

}  // namespace nforge::core

#endif  // NFORGE_CORE_PASSES_QUANTIZE_VERSIONS_H_
