#include "core/backend/whole_model/arena.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/cost_limit.h"
#include "core/ir/placement.h"
#include "core/litert/costs.h"
#include "flatbuffers/flexbuffers.h"

namespace nforge::core::whole {
namespace {

using litert::Builtin;
using litert::Document;
using Sizes = std::vector<int64_t>;

enum class Kernels : uint8_t { kReference, kCmsis };

int64_t Aligned(int64_t bytes) { return CeilDiv(std::min<int64_t>(bytes, INT32_MAX), 16) * 16; }

// An operator's tensors. The file may be damaged, so one that is missing is empty.
class OperatorSizes {
 public:
  OperatorSizes(const Document::Subgraph& graph, const Document::Operator& op)
      : graph_(graph), op_(op) {}

  const Document::Tensor& in(size_t i) const { return At(op_.inputs, i); }
  const Document::Tensor& out() const { return At(op_.outputs, 0); }

  // Counted from the last axis.
  static int64_t Size(const Document::Tensor& tensor, int back) {
    const int axis = Rank(tensor.shape) - 1 - back;
    return axis < 0 ? 1 : std::clamp<int64_t>(tensor.shape[axis], 0, 1 << 28);
  }
  static int64_t Count(const Document::Tensor& tensor) {
    int64_t count = 1;
    for (int i = 0; i < Rank(tensor.shape); ++i)
      count = std::min<int64_t>(count * Size(tensor, i), INT32_MAX);
    return count;
  }
  static int64_t Bytes(const Document::Tensor& tensor) {
    const DataType type = litert::DataTypeOf(tensor.type);
    return Count(tensor) * (type == DataType::kUnspecified ? 4 : ByteSize(type));
  }

  // The buffers that its kernel asks the planner for.
  Sizes Scratch(Kernels kernels) const {
    using enum Builtin;
    const int64_t rank = Rank(in(0).shape), state = Bytes(in(kCellState));
    if (op_.custom_code == "TFLite_Detection_PostProcess") return ScratchOfDetection();
    if (op_.code == REDUCE_MAX || op_.code == REDUCE_MIN) return {4 * rank, 4 * Count(in(1))};
    if (op_.code == MIRROR_PAD) return {4 * rank, 4 * rank};
    if (op_.code == UNIDIRECTIONAL_SEQUENCE_LSTM) return {state, state, state, state};
    const int64_t of_filters = NumElements({4, Size(out(), 1), Size(in(1), 1)});
    if (out().type != litert::TensorType::INT8 && out().type != litert::TensorType::INT16)
      return op_.code == SVDF ? Sizes{of_filters} : Sizes();
    if (op_.code == SVDF) return {of_filters, 4 * Count(out())};
    if (op_.code == MEAN || op_.code == SUM ||
        (op_.code == TRANSPOSE_CONV && (kernels == Kernels::kReference || !is_int8())))
      return {4 * Bytes(out())};
    return kernels == Kernels::kCmsis ? ScratchOfCmsis() : Sizes();
  }

  // What it takes of the arena for good: its node, its parameters and its kernel's data.
  int64_t KeptBytes() const {
    using enum Builtin;
    // A multiplier and a shift for each channel.
    const int64_t rescaling = 2 * Aligned(4 * Size(out(), 0));
    switch (op_.code) {
      case CONV_2D:
      case DEPTHWISE_CONV_2D:
      case TRANSPOSE_CONV:
        return 128 + rescaling;
      case FULLY_CONNECTED:
        return 128 + (in(1).scales.size() > 1 ? rescaling : 0);
      case BATCH_MATMUL: {
        // It keeps a transposed copy of an operand.
        const auto& options =
            op_.options.As<litert::BatchMatMulOptions>(litert::Options::BatchMatMul);
        return 176 + (options.transposes_left() ? 48 + Aligned(Bytes(in(0))) : 0) +
               (options.transposes_right() ? 0 : Aligned(Bytes(in(1))));
      }
      case UNIDIRECTIONAL_SEQUENCE_LSTM:
        return 1024 + 8 * Aligned((is_int8() ? 4 : 8) * Size(out(), 0));
      case CUSTOM:
        // NXP's driver has a context for each NeutronGraph.
        return 384;
      default:
        return FixedBytes();
    }
  }

 private:
  static constexpr size_t kCellState = 19;

  const Document::Tensor& At(const std::vector<int>& ids, size_t i) const {
    static const Document::Tensor kMissing = {.shape = {0}};
    return i < ids.size() && ids[i] >= 0 ? graph_.tensors[ids[i]] : kMissing;
  }
  bool is_int8() const { return out().type == litert::TensorType::INT8; }

  // As measured with NXP's library, and rounded up.
  int64_t FixedBytes() const {
    using enum Builtin;
    const auto is_one_of = [this](std::initializer_list<Builtin> codes) {
      return std::ranges::count(codes, op_.code) > 0;
    };
    if (is_one_of({TRANSPOSE, SLICE, MAXIMUM, MINIMUM, RESIZE_BILINEAR, RESIZE_NEAREST_NEIGHBOR}))
      return 40;
    if (is_one_of({QUANTIZE, DEQUANTIZE, LOGISTIC, TANH, MIRROR_PAD, CAST, SELECT_V2})) return 64;
    if (is_one_of({RESHAPE, RELU, RELU6, ABS, HARD_SWISH, PRELU, RSQRT})) return 72;
    if (is_one_of({CONCATENATION, LEAKY_RELU, REDUCE_MAX, GATHER, MUL, MEAN, SUM})) return 88;
    if (is_one_of({PAD, PADV2, ADD, SUB, SOFTMAX})) return 112;
    return is_one_of({AVERAGE_POOL_2D, MAX_POOL_2D}) ? 128 : 160;
  }

  Sizes ScratchOfCmsis() const {
    using enum Builtin;
    const Document::Tensor& weights = in(1);
    const int64_t height = Size(weights, 2), width = Size(weights, 1), depth = Size(weights, 0),
                  volume = std::min<int64_t>(NumElements({height, width, depth}), INT32_MAX);
    // Two columns of the input, in 16 bits.
    const int64_t columns = 16 * CeilDiv(volume, 4);
    switch (op_.code) {
      case CONV_2D:
        return height * width > 1 || !is_int8() ? Sizes{columns} : Sizes();
      case DEPTHWISE_CONV_2D:
        return height != 3 || width != 3 || !is_int8() ? Sizes{2 * volume} : Sizes();
      case FULLY_CONNECTED:
        return Rank(out().shape) > 2 ? Sizes{8 * Size(out(), 0)} : Sizes();
      case AVERAGE_POOL_2D:
        return {4 * Size(out(), 0)};
      case TRANSPOSE_CONV: {
        const auto& options =
            op_.options.As<litert::TransposeConvOptions>(litert::Options::TransposeConv);
        const int64_t down = std::max(options.stride_h(), 1),
                      along = std::max(options.stride_w(), 1);
        // It runs as a convolution with the filter reversed, or keeps a few rows of sums.
        if (std::max(down, along) <= 2 && depth > 16) return {columns, Bytes(weights)};
        const int64_t row =
            std::max<int64_t>(Size(in(2), 1) - 1, 0) * along + std::max(width, along);
        return {NumElements({4, row, Size(out(), 0), std::max(height, down)})};
      }
      default:
        return {};
    }
  }

  Sizes ScratchOfDetection() const {
    const std::vector<uint8_t> options(op_.custom_options.begin(), op_.custom_options.end());
    if (!flexbuffers::VerifyBuffer(options.data(), options.size())) return {};
    const auto number = [&options](const char* key) {
      return std::clamp<int64_t>(flexbuffers::GetRoot(options).AsMap()[key].AsInt64(), 0, 1 << 20);
    };
    const int64_t boxes = Size(in(0), 1), list = 4 * boxes, found = number("max_detections");
    return {boxes,
            4 * list,
            4 * Count(in(1)),
            list,
            list,
            found * list,
            found * list,
            list,
            found * list,
            std::max(number("num_classes"), found) * list,
            std::min(boxes, found) * list};
  }

  const Document::Subgraph& graph_;
  const Document::Operator& op_;
};

// All subgraphs share one plan, in which a called one's steps lie within its caller's.
class Blocks {
 public:
  Blocks(const Document& document, Kernels kernels)
      : document_(document), kernels_(kernels), tensors_(document.subgraphs.size()) {
    for (int index = 0; index < std::ssize(tensors_); ++index) Visit(index, 0);
  }

  int64_t scratch_count() const { return std::ssize(scratch_); }

  // In the order of the offline plan. One that is not planned has no bytes.
  std::vector<ir::Lifetime> Tensors() const {
    std::vector<ir::Lifetime> all;
    for (const std::vector<ir::Lifetime>& tensors : tensors_)
      all.insert(all.end(), tensors.begin(), tensors.end());
    return all;
  }
  const std::vector<ir::Lifetime>& scratch() const { return scratch_; }

  std::vector<ir::Lifetime> All() const {
    std::vector<ir::Lifetime> blocks;
    for (const std::vector<ir::Lifetime>& tensors : tensors_)
      std::ranges::copy_if(tensors, std::back_inserter(blocks),
                           [](const ir::Lifetime& block) { return block.bytes > 0; });
    blocks.insert(blocks.end(), scratch_.begin(), scratch_.end());
    // Of two as large, the planner places the later first.
    std::ranges::reverse(blocks);
    return blocks;
  }

 private:
  void Visit(int index, int depth) {
    constexpr int kMaxDepth = 64;
    if (index < 0 || index >= std::ssize(tensors_) || depth > kMaxDepth) return;
    std::vector<ir::Lifetime>& tensors = tensors_[index];
    if (!tensors.empty()) {
      for (ir::Lifetime& block : tensors) block.last = depth > 0 ? step_ : block.last;
      return;
    }
    const Document::Subgraph& graph = document_.subgraphs[index];
    tensors.resize(graph.tensors.size());
    const auto use = [&](const std::vector<int>& ids) {
      for (const int id : ids) {
        if (id < 0 || graph.tensors[id].data.size() > 0 || graph.tensors[id].is_variable) continue;
        const int first = tensors[id].bytes > 0 ? tensors[id].first : step_;
        tensors[id] = {first, step_, Aligned(OperatorSizes::Bytes(graph.tensors[id]))};
      }
    };
    ++step_;
    use(graph.inputs);
    for (const Document::Operator& op : graph.operators) {
      ++step_;
      use(op.outputs);
      for (const int64_t bytes : OperatorSizes(graph, op).Scratch(kernels_))
        scratch_.push_back({step_, step_, Aligned(bytes)});
      for (const int called : litert::CalledSubgraphs(op)) Visit(called, depth + 1);
      use(op.inputs);
      use(op.outputs);
    }
    use(graph.outputs);
  }

  const Document& document_;
  const Kernels kernels_;
  std::vector<std::vector<ir::Lifetime>> tensors_;
  std::vector<ir::Lifetime> scratch_;
  int step_ = 0;
};

// The offline plan's version, its subgraph and the number of tensors come before their offsets.
constexpr size_t kPlanHeader = 3;

// The runtime puts what the offline plan leaves out into the lowest gaps, from the largest on.
int64_t HeadBytes(const Document& document, const Blocks& blocks) {
  const auto found = std::ranges::find(document.metadata, kOfflinePlan,
                                       &std::pair<std::string, SharedBytes>::first);
  const std::vector<ir::Lifetime> tensors = blocks.Tensors();
  std::vector<int32_t> plan(kPlanHeader + tensors.size());
  if (found == document.metadata.end() || found->second.size() < plan.size() * sizeof(int32_t))
    return ir::ExtentOfLargestFirst(blocks.All());
  std::memcpy(plan.data(), found->second.data(), plan.size() * sizeof(int32_t));
  std::multimap<int64_t, ir::Lifetime> placed;
  std::vector<ir::Lifetime> open = blocks.scratch();
  for (size_t id = 0; id < tensors.size(); ++id) {
    if (tensors[id].bytes == 0) continue;
    if (const int32_t offset = plan[kPlanHeader + id]; offset >= 0) {
      placed.emplace(offset, tensors[id]);
    } else {
      open.push_back(tensors[id]);
    }
  }
  std::ranges::reverse(open);
  std::ranges::stable_sort(open, std::greater(), &ir::Lifetime::bytes);
  for (const ir::Lifetime& block : open) {
    CostLimit::Use(std::ssize(placed));
    int64_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (start >= offset + block.bytes) break;
      if (other.Overlaps(block)) offset = std::max(offset, start + other.bytes);
    }
    placed.emplace(offset, block);
  }
  int64_t extent = 0;
  for (const auto& [start, block] : placed) extent = std::max(extent, start + block.bytes);
  return extent;
}

// The arena's tail.
int64_t KeptBytes(const Document& document) {
  constexpr int64_t kInterpreter = 512, kSubgraph = 48, kPort = 80, kTensor = 12, kVariable = 48;
  const Document::Subgraph& first = document.subgraphs[0];
  int64_t bytes = kInterpreter + kPort * (std::ssize(first.inputs) + std::ssize(first.outputs));
  std::map<std::string_view, int64_t> variables;
  for (const Document::Subgraph& graph : document.subgraphs) {
    bytes += kSubgraph + kTensor * std::ssize(graph.tensors);
    for (const Document::Tensor& tensor : graph.tensors)
      bytes += tensor.is_variable ? Aligned(OperatorSizes::Bytes(tensor)) : 0;
    std::map<int, std::string_view> handles;
    for (const Document::Operator& op : graph.operators) {
      const OperatorSizes sizes(graph, op);
      bytes += sizes.KeptBytes();
      if (op.code == Builtin::VAR_HANDLE && !op.outputs.empty())
        handles[op.outputs[0]] = flatbuffers::GetStringView(
            op.options.As<litert::VariableOptions>(litert::Options::Variable).name());
      if (op.code == Builtin::ASSIGN_VARIABLE && !op.inputs.empty())
        variables[handles[op.inputs[0]]] = Aligned(OperatorSizes::Bytes(sizes.in(1)));
    }
  }
  for (const auto& [name, size] : variables) bytes += kVariable + size;
  return bytes;
}

}  // namespace

Arena ArenaOf(const Document& document) {
  const Blocks optimized(document, Kernels::kCmsis);
  const std::vector<ir::Lifetime> blocks = optimized.All();
  const int64_t planned = HeadBytes(document, Blocks(document, Kernels::kReference));
  // Before the head holds any tensor, the planner keeps its own lists there.
  int64_t planning = 2048 + 40 * std::ssize(blocks) + 36 * optimized.scratch_count();
  for (const Document::Subgraph& graph : document.subgraphs)
    planning += 24 * std::ssize(graph.tensors);
  const int64_t head = std::max({planned, HeadBytes(document, optimized), planning});
  return {planned, CeilDiv(head + KeptBytes(document) + 4 * optimized.scratch_count(), 16) * 16};
}

bool AddOfflinePlan(Document& document) {
  // Beyond this, placing the scratch around the plan would take long.
  constexpr size_t kMaxTensors = 20'000;
  if (document.subgraphs.size() > 1 || document.subgraphs[0].tensors.size() > kMaxTensors)
    return false;
  const int64_t before = ArenaOf(document).total_bytes;
  const std::vector<ir::Lifetime> tensors = Blocks(document, Kernels::kReference).Tensors();
  std::vector<ir::Lifetime> blocks;
  std::ranges::copy_if(tensors, std::back_inserter(blocks),
                       [](const ir::Lifetime& block) { return block.bytes > 0; });
  // Each step keeps room for the scratch of either kind of kernel.
  std::map<int, int64_t> room;
  for (const Kernels kernels : {Kernels::kReference, Kernels::kCmsis}) {
    std::map<int, int64_t> sums;
    const Blocks own(document, kernels);
    for (const ir::Lifetime& block : own.scratch())
      room[block.first] = std::max(room[block.first], sums[block.first] += block.bytes);
  }
  for (const auto& [step, bytes] : room) blocks.push_back({step, step, bytes});
  const std::vector<int64_t> offsets = ir::PlaceBlocks(blocks);
  if (ir::Extent(blocks, offsets) > INT32_MAX) return false;
  std::vector<int32_t> plan = {1, 0, static_cast<int32_t>(tensors.size())};
  for (auto next = offsets.begin(); const ir::Lifetime& tensor : tensors)
    plan.push_back(tensor.bytes > 0 ? static_cast<int32_t>(*next++) : -1);
  document.metadata.emplace_back(kOfflinePlan,
                                 SharedBytes(std::string(reinterpret_cast<const char*>(plan.data()),
                                                         plan.size() * sizeof(int32_t))));
  // The plan takes flash, and on some chips SRAM too.
  if (ArenaOf(document).total_bytes + std::ssize(document.metadata.back().second.view()) < before)
    return true;
  document.metadata.pop_back();
  return false;
}

}  // namespace nforge::core::whole
