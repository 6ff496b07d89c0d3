#ifndef NFORGE_CORE_BUILTINS_SUBGRAPH_BUILDER_H_
#define NFORGE_CORE_BUILTINS_SUBGRAPH_BUILDER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/refusal.h"
#include "core/ir/constant.h"
#include "core/litert/document.h"

namespace nforge::core::builtins {

using litert::Builtin;
using litert::Document;
using litert::Options;
using OptionsTable = Document::OptionsTable;

// What will run a subgraph.
enum class Runtime : uint8_t {
  // LiteRT and TFLite Micro.
  kBoard,
  // It has more kernels, and does not mind extra tensors.
  kEvaluator,
};

// Adds LiteRT's operators to a subgraph, and works out their shapes. A tensor is its index. It
// throws Refusal for arguments that do not fit.
class SubgraphBuilder {
 public:
  explicit SubgraphBuilder(Runtime runtime = Runtime::kBoard) : runtime_(runtime) {}

  bool is_for_evaluator() const { return runtime_ == Runtime::kEvaluator; }

  // The next tensors are named after this.
  void set_name(std::string_view name) { name_ = name; }

  Document::Tensor& operator[](int x) { return graph_.tensors[x]; }
  // Copies, since adding tensors moves them.
  Shape shape(int x) const { return graph_.tensors[x].shape; }
  litert::TensorType type(int x) const { return graph_.tensors[x].type; }
  // A new tensor's description, with the type and the quantization of x.
  Document::Tensor Like(int x, Shape shape) const;

  int AddTensor(Document::Tensor tensor);
  // It is kept even if nothing reads its outputs.
  void AddKept(Document::Operator op);
  void AddOperator(Document::Operator op);
  // If TFLite Micro lacks the kernel for an integer or boolean type, the values pass through float.
  int Add(Builtin code, std::vector<int> inputs, Document::Tensor result,
          OptionsTable options = {});

  // Quantized or of any float type, it becomes float32. 64-bit integers become 32-bit ones.
  int Constant(const ir::Constant& constant);
  int Scalar(double value, litert::TensorType type = litert::TensorType::FLOAT32);
  int Integers(const Dims& values, const Shape& shape);
  int Integers(const Dims& values) { return Integers(values, {Rank(values)}); }

  // Always a new tensor, with the same bytes.
  int Copy(int x, Document::Tensor result);
  int Reshape(int x, const Shape& out);
  int Transpose(int x, const Permutation& order);
  int Slice(int x, int axis, int64_t start, int64_t count);
  int Slice(int x, const Dims& start, const Shape& out);
  int Concat(std::vector<int> parts, int axis);
  // `amounts` has what goes before and after each axis in turn. `code` is PAD or MIRROR_PAD.
  int Pad(Builtin code, int x, const Dims& amounts, double value, OptionsTable options = {});
  int Cast(int x, litert::TensorType to);

  // CUSTOM stands for the evaluator's error function.
  int Unary(Builtin code, int x, OptionsTable options = {});
  // A comparison gives booleans.
  int Binary(Builtin code, int a, int b);
  int Binary(Builtin code, int a, double b) {
    return Binary(
        code, a,
        Scalar(b, type(a) == litert::TensorType::FLOAT32 ? type(a) : litert::TensorType::INT32));
  }
  int Select(int condition, int a, int b);
  int Clamp(int x, ir::Interval bounds);
  // The axes stay, with size 1.
  int Reduce(Builtin code, int x, Dims axes);
  // `code` works along the last axis.
  int AlongAxis(Builtin code, int x, int axis);
  int MatMul(int a, int b);

  // Drops what the outputs do not need, and keeps LiteRT from overwriting what is still needed.
  // `final_index` gets each tensor's index in the result, or -1.
  Document::Subgraph Finish(std::vector<int> inputs, std::vector<int> outputs,
                            std::vector<int>* final_index = nullptr) &&;

  // A tensor with the same values that takes no TRANSPOSE to make, and the order of x's axes in it.
  // The order is empty if that is x itself.
  std::pair<int, Permutation> Untransposed(int x) const;

 private:
  bool Runs(Builtin code, litert::TensorType type) const;
  // Whether an operator on these does best to work on their channels-last forms.
  bool PrefersChannelsLast(std::span<const int> operands) const;
  int ToChannelsLast(int x) {
    return Transpose(Reshape(x, PadToRank(shape(x), 4)), ChannelsLast());
  }
  int FromChannelsLast(int x) { return Transpose(x, Inverse(ChannelsLast())); }
  int AddAsItIs(Builtin code, std::vector<int> inputs, Document::Tensor result,
                OptionsTable options = {});
  // `values` are the positions of the inputs that the result's elements come from.
  int MoveInFloat(Builtin code, std::vector<int> inputs, std::span<const int> values,
                  const Document::Tensor& result, const OptionsTable& options);
  bool FitsFloat(int x) const;
  ir::Constant StoredValues(int x) const;
  // Some kernels broadcast along four axes only. This merges the axes that an elementwise
  // operator's operands broadcast along alike, and returns the result's shape.
  Shape MergeAxes(std::span<int> operands, const Shape& out);

  Runtime runtime_;
  Document::Subgraph graph_;
  std::string name_;
  std::vector<bool> is_kept_;
  // Large constants with their bytes, since every step of a loop reads the same weights.
  absl::flat_hash_map<decltype(std::declval<ir::Constant>().ViewKey()),
                      std::vector<std::pair<ir::Constant, SharedBytes>>>
      stored_;
  // The int32 tensors whose values float32 is known to hold exactly.
  absl::flat_hash_set<int> fits_float_;
  // The input of the TRANSPOSE that made a tensor, and its order.
  absl::flat_hash_map<int, std::pair<int, Permutation>> transposed_;
};

}  // namespace nforge::core::builtins

#endif  // NFORGE_CORE_BUILTINS_SUBGRAPH_BUILDER_H_
