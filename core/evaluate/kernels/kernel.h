#ifndef NFORGE_CORE_EVALUATE_KERNELS_KERNEL_H_
#define NFORGE_CORE_EVALUATE_KERNELS_KERNEL_H_

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "core/litert/operator_view.h"

namespace nforge::core::evaluate {

using litert::Builtin;
using litert::Document;
using litert::Options;
using litert::TensorType;

// A vector kernel may read this far past a tensor's end.
inline constexpr int64_t kSlackBytes = 64;

// Custom operators that only models for the evaluator have: the error function, and one that looks
// each byte of its first operand up in its second.
inline constexpr std::string_view kErfOperator = "Erf";
inline constexpr std::string_view kTableOperator = "ByteTable";
inline constexpr int kTableSize = 256;

// Where one run has an operator's tensors.
class Operands {
 public:
  Operands(std::span<char* const> tensors, const Document::Operator& op, char* scratch)
      : tensors_(tensors), op_(op), scratch_(scratch) {}

  template <typename T = char>
  const T* in(int index) const {
    return state<T>(index);
  }
  // An input that the operator updates.
  template <typename T>
  T* state(int index) const {
    return reinterpret_cast<T*>(tensors_[op_.inputs[index]]);
  }
  template <typename T = char>
  T* out(int index = 0) const {
    return reinterpret_cast<T*>(tensors_[op_.outputs[index]]);
  }
  template <typename T = char>
  T* scratch() const {
    return reinterpret_cast<T*>(scratch_);
  }

 private:
  std::span<char* const> tensors_;
  const Document::Operator& op_;
  char* scratch_;
};

// It holds all that can be worked out ahead, and changes none of it, so threads can share it. It
// throws Refusal for values that the operator does not take, such as an index out of range.
using Kernel = std::function<void(const Operands&)>;

// Weights in a kernel's own order, by their address and that order. The steps of a loop share them.
using PackedWeights = std::map<std::vector<int64_t>, std::shared_ptr<const void>>;

// What a kernel is made from. The operator's shapes have been checked, and its types have not.
class Preparation : public litert::OperatorView {
 public:
  Preparation(const Document::Subgraph& graph, const Document::Operator& op,
              ir::Interval fused = {}, PackedWeights* packed = nullptr)
      : OperatorView(graph, op), fused_(fused), packed_(packed) {}

  // Null if the operator shares nothing with others.
  PackedWeights* packed() const { return packed_; }

  const Shape& shape(int index) const { return input(index).shape; }
  TensorType type(int index = 0) const { return input(index).type; }
  int64_t results() const { return NumElements(output().shape); }
  // Whether the first `inputs` operands and the result all have this type.
  bool AllAre(TensorType wanted, int inputs = 1) const;
  // The operator's own activation, and any clamp that has been fused into it.
  ir::Interval Bounds(litert::Activation activation) const {
    return fused_.Clamp(litert::BoundsOf(activation));
  }

  void NeedScratch(int64_t bytes) {
    scratch_bytes_ = std::max(scratch_bytes_, bytes + kSlackBytes);
  }
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  const ir::Interval fused_;
  PackedWeights* const packed_;
  int64_t scratch_bytes_ = 0;
};

int BytesOf(TensorType type);
int64_t BytesOf(const Document::Tensor& tensor);

// Refuses a tensor that does not have one scale and a zero point within its type's range.
ir::Quant QuantOf(const Document::Tensor& tensor);

// Of an ADD, a SUB, a MUL or a DIV. Any other operator has none.
litert::Activation ActivationOfArithmetic(const litert::OperatorView& op);

// Calls `visit` with a zero of the C++ type for a number or a boolean, which is a byte.
template <typename Visit>
Kernel ForType(TensorType type, Visit visit) {
  switch (type) {
    case TensorType::FLOAT32:
      return visit(float{});
    case TensorType::INT8:
      return visit(int8_t{});
    case TensorType::UINT8:
    case TensorType::BOOL:
      return visit(uint8_t{});
    case TensorType::INT16:
      return visit(int16_t{});
    case TensorType::INT32:
      return visit(int32_t{});
    case TensorType::INT64:
      return visit(int64_t{});
    default:
      return nullptr;
  }
}

// Each of these is in the file of its name, and returns null for any operator or type that is not
// its own.
Kernel PrepareFilter(Preparation& op);
Kernel PrepareElementwise(Preparation& op);
Kernel PrepareQuantizedElementwise(Preparation& op);
Kernel PrepareReduction(Preparation& op);
Kernel PrepareImage(Preparation& op);
Kernel PrepareMovement(Preparation& op);
Kernel PrepareRecurrent(Preparation& op);
Kernel PrepareDetection(Preparation& op);

// Null if none of them has one.
Kernel PrepareKernel(Preparation& op);

// As litert::InferShapes, and for the custom operators that have a kernel here.
std::optional<std::vector<Shape>> ResultShapes(const litert::OperatorView& op);
std::vector<Shape> DetectionShapes(const litert::OperatorView& op);
inline constexpr std::string_view kDetectionOperator = "TFLite_Detection_PostProcess";

}  // namespace nforge::core::evaluate

#endif  // NFORGE_CORE_EVALUATE_KERNELS_KERNEL_H_
