#include <algorithm>
#include <charconv>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/ir/stored_values.h"
#include "core/ir/text_form.h"

namespace nforge::core::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Program& program)
      : program_(program), numbers_(program.tensors.size(), -1) {}

  std::string Run() && {
    absl::StrAppend(&text_, "program ", Name(program_.phase));
    for (const Port& port : program_.inputs) {
      Define(port.tensor, "input");
      AddType(port.tensor);
      AddPort(port);
    }
    for (const Op& op : program_.ops) AddOp(op);
    for (const Port& port : program_.outputs) {
      const int number = NumberOf(port.tensor);
      absl::StrAppend(&text_, "\noutput %", number);
      AddPort(port);
    }
    for (const Label& label : program_.labels) {
      if (numbers_[label.tensor] < 0) continue;
      absl::StrAppend(&text_, "\nlabel %", numbers_[label.tensor]);
      AddNode(label.node);
      AddList("layout", label.layout);
    }
    return std::move(text_) + "\n";
  }

 private:
  void Define(TensorId id, std::string_view what) { numbers_[id] = StartLine(what); }

  int StartLine(std::string_view what) {
    absl::StrAppend(&text_, "\n%", count_, " = ", what);
    return count_++;
  }

  // A tensor that no operator writes gets its line before its first use.
  int NumberOf(TensorId id) {
    if (numbers_[id] >= 0) return numbers_[id];
    if (const Constant* constant = program_.constant(id))
      return numbers_[id] = AddConstant(*constant);
    Define(id, "undefined");
    AddType(id);
    return numbers_[id];
  }

  void AddOp(const Op& op) {
    std::string operands;
    for (const TensorId input : op.inputs) absl::StrAppend(&operands, " %", NumberOf(input));
    const int weights = op.filter ? AddConstant(op.filter->weights) : -1;
    Define(op.output, absl::StrCat(Name(op.kind), operands));
    AddType(op.output);
    AddNode(op.source);
    AddList("axes", op.axes);
    AddList("offsets", op.offsets);
    for (const auto& [name, pair] : {std::pair("size", op.window.size),
                                     {"stride", op.window.stride},
                                     {"dilation", op.window.dilation}}) {
      if (pair != Pair{1, 1}) AddList(name, pair);
    }
    AddFlag("same", op.window.same);
    if (op.bounds != Interval{}) AddList("bounds", std::array{op.bounds.lo, op.bounds.hi});
    if (op.value != 0) AddList("value", std::array{op.value});
    AddFlag("align_corners", op.align_corners);
    AddFlag("verbatim", op.is_verbatim);
    if (op.filter) {
      absl::StrAppend(&text_, " weights=%", weights);
      AddRepeating("bias", op.filter->bias);
      AddFlag("gain", op.filter->is_gain);
    }
    if (op.function && program_.tensors[op.inputs[0]].quant) {
      std::vector<double> table;
      for (int stored = -128; stored < 128; ++stored)
        table.push_back((*op.function)(program_.quant(op.inputs[0]).Real(stored)));
      AddRepeating("table", table);
    }
    AddList("frame", op.frame);
  }

  int AddConstant(const Constant& constant) {
    const int number = StartLine("constant");
    AddList("shape", constant.shape());
    absl::StrAppend(&text_, " type=", Name(constant.type()));
    if (const ChannelQuant* quant = constant.quantization()) {
      if (constant.channel_axis() >= 0) AddList("axis", std::array{constant.channel_axis()});
      AddRepeating("scales", quant->scales);
      AddRepeating("zero_points", quant->zero_points);
    }
    AddFlag("rounded", constant.is_rounded());
    WithStorageOf(constant.type(), [&]<typename T>(T) {
      std::vector<T> values(NumElements(constant.shape()));
      constant.CopyRowMajor(reinterpret_cast<char*>(values.data()));
      AddRepeating("values", values);
    });
    return number;
  }

  void AddType(TensorId id) {
    AddList("shape", program_.shape(id));
    if (const std::optional<Quant>& quant = program_.tensors[id].quant) {
      AddList("quant", std::array{quant->scale});
      absl::StrAppend(&text_, ",", quant->zero_point);
    }
  }

  void AddPort(const Port& port) {
    AddNode(port.node);
    AddFlag("channels_last", port.channels_last);
  }

  void AddNode(NodeId node) {
    if (node != kNoNode) absl::StrAppend(&text_, " node=", node);
  }

  void AddFlag(std::string_view name, bool is_set) {
    if (is_set) absl::StrAppend(&text_, " ", name);
  }

  // Numbers have the fewest digits that read back the same.
  template <typename List>
  void AddList(std::string_view name, const List& values) {
    if (values.empty()) return;
    absl::StrAppend(&text_, " ", name);
    char separator = '=', digits[32];
    for (const auto value : values) {
      text_ += std::exchange(separator, ',');
      text_.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
    }
  }

  // One value stands for any number of the same.
  template <typename T>
  void AddRepeating(std::string_view name, const std::vector<T>& values) {
    const bool repeats =
        values.size() > 1 && std::ranges::count(values, values[0]) == std::ssize(values);
    AddList(name, std::span(values).first(repeats ? 1 : values.size()));
  }

  const Program& program_;
  std::vector<int> numbers_;
  int count_ = 0;
  std::string text_;
};

}  // namespace

std::string ToText(const Program& program) { return Printer(program).Run(); }

}  // namespace nforge::core::ir
