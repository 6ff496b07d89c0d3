#include "core/backend/whole_model/board_forms.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "core/backend/whole_model/assemble_model.h"
#include "core/base/permutation.h"
#include "core/base/refusal.h"
#include "core/litert/in_float.h"
#include "core/litert/operator_view.h"

namespace nforge::core::whole {
namespace {

class BoardForms {
 public:
  using Builtin = litert::Builtin;
  using Operator = litert::Document::Operator;
  using TensorType = litert::TensorType;
  using enum Builtin;

  explicit BoardForms(litert::Document::Subgraph& graph) : graph_(graph) {}

  // False if the operator is right as it is, and has not been added.
  bool AddInOtherForm(const Operator& op) {
    if (op.outputs.size() != 1 || op.inputs.empty() || std::ranges::min(op.inputs) < 0)
      return false;
    const auto has_values = [this](int id) {
      return std::ranges::all_of(shape(id), [](int64_t size) { return size > 0; }) &&
             NumElements(shape(id)) <= INT32_MAX;
    };
    if (!std::ranges::all_of(op.inputs, has_values) || !has_values(op.outputs[0])) return false;
    op_ = &op;
    x_ = op.inputs[0];
    y_ = op.outputs[0];
    const bool is_integer = type(x_) == TensorType::INT8 || type(x_) == TensorType::INT16;
    if ((op.code == AVERAGE_POOL_2D || op.code == MAX_POOL_2D) && is_integer) return PoolOneImage();
    if (op.inputs.size() < 2) return false;
    if (op.code == MAXIMUM || op.code == MINIMUM) return type(x_) == TensorType::INT8 && Extreme();
    if (!view().IsConstant(1)) return false;
    if (op.code == PAD || op.code == PADV2) return type(x_) == TensorType::INT8 && PadFourAxes();
    if (op.code == MEAN || op.code == SUM) return ReduceTwoAxes();
    return op.code == REDUCE_MIN && NegatedMaximum();
  }

 private:
  litert::OperatorView view() const { return {graph_, *op_}; }
  Shape shape(int id) const { return graph_.tensors[id].shape; }
  TensorType type(int id) const { return graph_.tensors[id].type; }

  int Like(int id, Shape shape) {
    litert::Document::Tensor tensor = graph_.tensors[id];
    tensor.name = NameWithoutNumber(graph_.tensors[y_].name);
    tensor.shape = std::move(shape);
    tensor.open_shape.clear();
    return AddTensor(graph_, std::move(tensor));
  }
  int Add(Builtin code, std::vector<int> inputs, int result) {
    graph_.operators.push_back({code, std::move(inputs), {result}});
    return result;
  }
  // The operator itself, on other tensors.
  int Repeat(std::vector<int> inputs, int result) {
    Operator& op = graph_.operators.emplace_back(*op_);
    op.inputs = std::move(inputs);
    op.outputs = {result};
    return result;
  }
  int List(const Dims& values) { return AddIntegers(graph_, values, {Rank(values)}); }
  int Reshape(int id, const Shape& to) {
    Require(NumElements(to) == NumElements(shape(id)), "an operator's shapes do not fit");
    if (shape(id) == to) return id;
    const int result = Like(id, to);
    return graph_.tensors[id].data.size() > 0 ? result : Add(RESHAPE, {id, List(to)}, result);
  }
  int Transpose(int id, const Permutation& order) {
    const int result = Like(id, Permute(shape(id), order));
    graph_.tensors[result].data = {};
    return Add(TRANSPOSE, {id, List(order)}, result);
  }
  bool Finish(int id) {
    Add(RESHAPE, {id, List(shape(y_))}, y_);
    return true;
  }

  // CMSIS-NN pools only the first image of a batch.
  bool PoolOneImage() {
    const Shape in = shape(x_), out = shape(y_);
    if (Rank(in) != 4 || Rank(out) != 4 || in[0] <= 1) return false;
    const auto& options = view().options<litert::PoolOptions>(litert::Options::Pool);
    if (options.filter_h() <= options.stride_h() && in[1] == out[1] * options.stride_h()) {
      // No window reaches into the next image, so they can lie one below the other.
      return Finish(Repeat({Reshape(x_, {1, in[0] * in[1], in[2], in[3]})},
                           Like(y_, {1, out[0] * out[1], out[2], out[3]})));
    }
    const int side_by_side = Reshape(Transpose(x_, {1, 2, 0, 3}), {1, in[1], in[2], in[0] * in[3]});
    const int pooled = Repeat({side_by_side}, Like(y_, {1, out[1], out[2], out[0] * out[3]}));
    Add(TRANSPOSE, {Reshape(pooled, Permute(out, {1, 2, 0, 3})), List({2, 0, 1, 3})}, y_);
    return true;
  }

  // CMSIS-NN takes a tensor with fewer than two axes or more than four for one element.
  bool Extreme() {
    const int other = op_->inputs[1];
    const auto is_read_whole = [this](int id) {
      return NumElements(shape(id)) == 1 || (Rank(shape(id)) >= 2 && Rank(shape(id)) <= 4);
    };
    if (is_read_whole(x_) && is_read_whole(other) && is_read_whole(y_)) return false;
    Require(Broadcast(shape(x_), shape(other)) == shape(y_), "an operator's shapes do not fit");
    const Shape all = shape(y_), left = PadToRank(shape(x_), Rank(all)),
                right = PadToRank(shape(other), Rank(all));
    Shape a, b, out;
    for (int axis = 0; axis < Rank(all); ++axis) {
      if (all[axis] == 1) continue;
      // Neighbours that broadcast alike are one axis.
      if (out.empty() || (a.back() == 1) != (left[axis] == 1) ||
          (b.back() == 1) != (right[axis] == 1))
        for (Shape* sizes : {&a, &b, &out}) sizes->push_back(1);
      a.back() *= left[axis];
      b.back() *= right[axis];
      out.back() *= all[axis];
    }
    if (Rank(out) > 4) {
      AddInFloat(graph_, *op_);
      return true;
    }
    return Finish(Repeat({Reshape(x_, PadToRank(a, 4)), Reshape(other, PadToRank(b, 4))},
                         Like(y_, PadToRank(out, 4))));
  }

  // CMSIS-NN mixes up the axes of a tensor that has more or fewer than four.
  bool PadFourAxes() {
    Shape sizes = shape(x_);
    if (Rank(sizes) == 4) return false;
    const Dims amounts = view().Ints(1);
    bool fits = Rank(amounts) == 2 * Rank(sizes) && Rank(shape(y_)) == Rank(sizes);
    for (size_t i = 0; fits && i < sizes.size(); ++i)
      fits = std::min(amounts[2 * i], amounts[2 * i + 1]) >= 0 && amounts[2 * i] <= shape(y_)[i] &&
             amounts[2 * i + 1] == shape(y_)[i] - sizes[i] - amounts[2 * i];
    Require(fits, "a padding does not fit its tensor");
    std::vector<int> inputs = op_->inputs;
    // Up to four axes at a time, with those before and after them merged into the outer ones.
    const int at_once = Rank(sizes) < 4 ? 4 : 2;
    for (int first = 0; first < Rank(sizes); first += at_once) {
      const int end = std::min(first + at_once, Rank(sizes));
      Shape in(sizes.begin() + first, sizes.begin() + end);
      Dims own(amounts.begin() + ptrdiff_t{2} * first, amounts.begin() + ptrdiff_t{2} * end);
      if (std::ranges::max(own) == 0) continue;
      if (at_once == 2) {
        in.insert(in.begin(), Product(sizes, 0, first));
        in.push_back(Product(sizes, end, Rank(sizes)));
        own.insert(own.end(), 2, 0);
      }
      own.insert(own.begin(), 8 - own.size(), 0);
      Shape out = in = PadToRank(in, 4);
      for (size_t i = 0; i < own.size(); ++i) out[i / 2] += own[i];
      for (int i = 2 * first; i < 2 * end; ++i) sizes[i / 2] += amounts[i];
      inputs[0] = Reshape(inputs[0], in);
      inputs[1] = AddIntegers(graph_, own, {4, 2});
      inputs[0] = Repeat(inputs, Like(y_, out));
    }
    return Finish(inputs[0]);
  }

  // Its MEAN and SUM have room for two axes to reduce.
  bool ReduceTwoAxes() {
    Dims axes = view().Ints(1);
    const Shape in = shape(x_);
    if (axes.size() <= 2) return false;
    for (int64_t& axis : axes) axis += axis < 0 ? Rank(in) : 0;
    Shape merged;
    Dims reduced;
    for (int axis = 0; axis < Rank(in); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      if (in[axis] == 1) continue;
      if (merged.empty() || is_reduced != (std::ranges::count(reduced, Rank(merged) - 1) > 0)) {
        if (is_reduced) reduced.push_back(Rank(merged));
        merged.push_back(1);
      }
      merged.back() *= in[axis];
    }
    int x = Reshape(x_, merged);
    if (reduced.empty() || reduced.size() > 2) {
      Permutation order = IdentityPermutation(Rank(merged));
      std::ranges::stable_partition(
          order, [&](int64_t axis) { return std::ranges::count(reduced, axis) == 0; });
      const int64_t kept = std::max<int64_t>(NumElements(shape(y_)), 1);
      merged = {kept, NumElements(in) / kept};
      x = Reshape(reduced.empty() ? x : Transpose(x, order), merged);
      reduced = {1};
    }
    const bool keeps_axes =
        view().options<litert::ReducerOptions>(litert::Options::Reducer).keep_dims();
    for (const int64_t axis : std::views::reverse(reduced)) {
      merged[axis] = 1;
      if (!keeps_axes) merged.erase(merged.begin() + axis);
    }
    return Finish(Repeat({x, List(reduced)}, Like(y_, merged)));
  }

  // It has no REDUCE_MIN. Negation turns a stored q into -1 - q, and so loses nothing.
  bool NegatedMaximum() {
    const bool is_int8 = type(x_) == TensorType::INT8 && graph_.tensors[x_].scales.size() == 1 &&
                         graph_.tensors[x_].HasQuantizationOf(graph_.tensors[y_]);
    if (!is_int8 && type(x_) != TensorType::FLOAT32) return false;
    const auto mirrored = [&](int id) {
      const int result = Like(id, shape(id));
      graph_.tensors[result].data = {};
      for (int64_t& zero_point : graph_.tensors[result].zero_points) zero_point = -1 - zero_point;
      return result;
    };
    const auto negate = [&](int id, int result) {
      if (!is_int8) return Add(NEG, {id}, result);
      const int minus_one = AddTensor(graph_, {.type = TensorType::INT8,
                                               .shape = Shape(shape(id).size(), 1),
                                               .scales = {1},
                                               .zero_points = {0},
                                               .data = SharedBytes(std::string(1, -1))});
      return Add(MUL, {id, minus_one}, result);
    };
    const int greatest = Repeat({negate(x_, mirrored(x_)), op_->inputs[1]}, mirrored(y_));
    graph_.operators.back().code = REDUCE_MAX;
    negate(greatest, y_);
    return true;
  }

  litert::Document::Subgraph& graph_;
  const Operator* op_ = nullptr;
  // Its first operand and its result.
  int x_ = -1;
  int y_ = -1;
};

}  // namespace

std::set<std::string> FitBoardKernels(litert::Document& document) {
  std::set<std::string> changed;
  for (litert::Document::Subgraph& graph : document.subgraphs) {
    BoardForms forms(graph);
    for (litert::Document::Operator& op : std::exchange(graph.operators, {})) {
      if (forms.AddInOtherForm(op)) {
        changed.insert(op.name());
      } else {
        graph.operators.push_back(std::move(op));
      }
    }
  }
  return changed;
}

}  // namespace nforge::core::whole
