#include <algorithm>
#include <charconv>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/ir/stored_values.h"
#include "core/ir/text_form.h"

namespace nforge::core::ir {
namespace {

// The words of a line after its keyword: operands, then attributes. It keeps the first fault, and
// gives harmless values after it.
class Line {
 public:
  explicit Line(std::span<const std::string_view> words) {
    for (const std::string_view word : words) {
      if (word.starts_with('%')) {
        operands_.push_back(word);
      } else if (!attributes_
                      .insert(std::pair<std::string_view, std::string_view>(
                          absl::StrSplit(word, absl::MaxSplits('=', 1))))
                      .second) {
        Fail(Quoted(word), " is given twice");
      }
    }
  }

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    if (fault_.empty()) fault_ = absl::StrCat(parts...);
  }
  bool failed() const { return !fault_.empty(); }

  std::vector<std::string_view> TakeOperands() { return std::exchange(operands_, {}); }
  bool Flag(std::string_view name) { return attributes_.erase(name) > 0; }

  std::string_view Word(std::string_view name) {
    const auto entry = attributes_.extract(name);
    return entry ? entry.mapped() : "";
  }

  template <typename T>
  std::vector<T> List(std::string_view name) {
    std::vector<T> values;
    for (const std::string_view word : absl::StrSplit(Word(name), ',', absl::SkipEmpty())) {
      const auto [end, error] =
          std::from_chars(word.data(), word.data() + word.size(), values.emplace_back());
      if (error != std::errc() || end != word.data() + word.size())
        Fail(Quoted(word), " is no value for ", name);
    }
    return values;
  }

  // `count` values, or one for all, or else `absent`.
  template <typename T>
  std::vector<T> Repeated(std::string_view name, size_t count, T absent = {}) {
    std::vector<T> values = List<T>(name);
    if (values.size() > 1 && values.size() != count) Fail(name, " needs ", count, " values");
    return values.size() == count ? values
                                  : std::vector<T>(count, values.empty() ? absent : values[0]);
  }

  template <typename T>
  T Number(std::string_view name, T absent) {
    return Repeated<T>(name, 1, absent)[0];
  }

  Dims Axes(std::string_view name) {
    const std::vector<int64_t> values = List<int64_t>(name);
    return {values.begin(), values.end()};
  }

  // Empty if all is well, and every word has been asked for.
  std::string Finish() && {
    if (!operands_.empty()) Fail("it takes no operand ", Quoted(operands_[0]));
    if (!attributes_.empty()) Fail("it takes no ", Quoted(attributes_.begin()->first));
    return std::move(fault_);
  }

 private:
  std::vector<std::string_view> operands_;
  std::map<std::string_view, std::string_view> attributes_;
  std::string fault_;
};

std::optional<OpKind> KindNamed(std::string_view name) {
  for (uint8_t number = 0; !Name(static_cast<OpKind>(number)).empty(); ++number) {
    if (Name(static_cast<OpKind>(number)) == name) return static_cast<OpKind>(number);
  }
  return std::nullopt;
}

DataType ReadType(Line& line) {
  const std::string_view name = line.Word("type");
  for (auto number = static_cast<int>(DataType::kBool);
       number <= static_cast<int>(DataType::kFloat64); ++number) {
    if (nforge::Name(static_cast<DataType>(number)) == name) return static_cast<DataType>(number);
  }
  line.Fail("there is no type ", Quoted(name));
  return DataType::kInt8;
}

Shape ReadShape(Line& line) {
  Shape shape = line.Axes("shape");
  if (!shape.empty() && std::ranges::min(shape) > 0 && NumElements(shape) < int64_t{1} << 31)
    return shape;
  line.Fail("it needs a shape of 1 to 2^31 - 1 elements");
  return {1};
}

std::optional<Quant> ReadQuant(Line& line) {
  const std::vector<float> pair = line.List<float>("quant");
  if (pair.size() == 2 && std::abs(pair[1]) <= 128)
    return Quant{pair[0], static_cast<int32_t>(pair[1])};
  if (!pair.empty()) line.Fail("quant is a scale and a zero point");
  return std::nullopt;
}

Constant ReadConstant(Line& line) {
  const Shape shape = ReadShape(line);
  const DataType type = ReadType(line);
  Constant constant = WithStorageOf(type, [&]<typename T>(T) {
    return Constant::FromValues<T>(type, shape, line.Repeated<T>("values", NumElements(shape)));
  });
  const int axis = line.Number("axis", -1);
  if (axis >= Rank(shape)) line.Fail("there is no axis ", axis);
  const size_t channels = axis < 0 || line.failed() ? 1 : shape[axis];
  ChannelQuant quant = {line.Repeated<float>("scales", channels),
                        line.Repeated<int32_t>("zero_points", channels)};
  if (quant.scales[0] != 0) constant = constant.WithQuantization(std::move(quant), axis);
  return line.Flag("rounded") ? constant.AsRounded() : constant;
}

Pair ReadPair(Line& line, std::string_view name) {
  const std::vector<int64_t> values = line.Repeated<int64_t>(name, 2, 1);
  return {values[0], values[1]};
}

class Parser {
 public:
  // Returns what is wrong with the line.
  std::string Read(std::span<const std::string_view> words) {
    if (!std::exchange(has_phase_, true)) {
      const auto* phase = std::ranges::find(kPhaseNames, words.back());
      if (words.size() != 2 || words[0] != "program" || phase == std::end(kPhaseNames))
        return "it must be 'program' and a phase";
      program_.phase = static_cast<Phase>(phase - std::begin(kPhaseNames));
      return "";
    }
    const bool defines = words.size() > 2 && words[0].starts_with('%') && words[1] == "=";
    Line line(words.subspan(defines ? 3 : 1));
    if (defines) {
      if (!tensors_.emplace(words[0], Define(words[2], line)).second)
        line.Fail(Quoted(words[0]), " is defined twice");
    } else if (words[0] == "output") {
      program_.outputs.push_back(ReadPort(OnlyOperand(line), line));
    } else if (words[0] == "label") {
      program_.labels.push_back(
          {line.Number("node", kNoNode), OnlyOperand(line), line.Axes("layout")});
    } else {
      line.Fail("it must start with '%NAME =', 'output' or 'label'");
    }
    return std::move(line).Finish();
  }

  absl::StatusOr<Program> Finish() && {
    if (!has_phase_) return absl::InvalidArgumentError("there is no program");
    return std::move(program_);
  }

 private:
  TensorId Define(std::string_view keyword, Line& line) {
    if (keyword == "constant") return program_.AddConstant(ReadConstant(line));
    const TensorId id = program_.AddTensor(ReadShape(line), ReadQuant(line));
    if (keyword == "input") {
      program_.inputs.push_back(ReadPort(id, line));
    } else if (const std::optional<OpKind> kind = KindNamed(keyword)) {
      program_.ops.push_back(ReadOp(*kind, id, line));
    } else if (keyword != "undefined") {
      line.Fail("there is no operator ", Quoted(keyword));
    }
    return id;
  }

  Op ReadOp(OpKind kind, TensorId output, Line& line) {
    Op op = {.kind = kind,
             .output = output,
             .source = line.Number("node", kNoNode),
             .axes = line.Axes("axes"),
             .offsets = line.Axes("offsets"),
             .window = {ReadPair(line, "size"), ReadPair(line, "stride"),
                        ReadPair(line, "dilation"), line.Flag("same")},
             .value = line.Number("value", 0.0),
             .align_corners = line.Flag("align_corners"),
             .is_verbatim = line.Flag("verbatim"),
             .frame = line.Axes("frame")};
    for (const std::string_view name : line.TakeOperands()) op.inputs.push_back(Find(name, line));
    if (const std::vector<double> bounds = line.List<double>("bounds"); bounds.size() == 2) {
      op.bounds = {bounds[0], bounds[1]};
    } else if (!bounds.empty()) {
      line.Fail("bounds needs 2 values");
    }
    if (HasFilter(kind)) op.filter = ReadFilter(line);
    if (kind == OpKind::kFunction) op.function = ReadTable(op, line);
    return op;
  }

  std::shared_ptr<const Function> ReadTable(const Op& op, Line& line) const {
    if (line.failed() || op.inputs.empty() || !program_.tensors[op.inputs[0]].quant) {
      line.Fail("a function needs an operand that has parameters");
      return nullptr;
    }
    return Tabulated(program_.quant(op.inputs[0]), line.Repeated<double>("table", 256));
  }

  std::shared_ptr<const Filter> ReadFilter(Line& line) const {
    const std::string_view name = line.Word("weights");
    const auto found = tensors_.find(name);
    const Constant* weights = found == tensors_.end() ? nullptr : program_.constant(found->second);
    if (weights == nullptr) {
      line.Fail("weights must name a constant");
      return nullptr;
    }
    return std::make_shared<const Filter>(
        Filter{*weights, line.Repeated<double>("bias", weights->shape()[0]), line.Flag("gain")});
  }

  static Port ReadPort(TensorId id, Line& line) {
    return {line.Number("node", kNoNode), id, line.Flag("channels_last")};
  }

  TensorId OnlyOperand(Line& line) const {
    const std::vector<std::string_view> names = line.TakeOperands();
    if (names.size() != 1) line.Fail("it takes one tensor");
    return names.empty() ? -1 : Find(names[0], line);
  }

  TensorId Find(std::string_view name, Line& line) const {
    const auto found = tensors_.find(name);
    if (found != tensors_.end()) return found->second;
    line.Fail(Quoted(name), " is not defined");
    return -1;
  }

  Program program_;
  bool has_phase_ = false;
  std::map<std::string_view, TensorId> tensors_;
};

}  // namespace

absl::StatusOr<Program> ParseProgram(std::string_view text) {
  Parser parser;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty()) continue;
    if (const std::string fault = parser.Read(words); !fault.empty())
      return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", fault));
  }
  return std::move(parser).Finish();
}

}  // namespace nforge::core::ir
