#include "core/frontend/spelling/port_changes.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "core/base/refusal.h"
#include "core/base/text.h"

namespace nforge::core::spelling {
namespace {

namespace v1 = neutron::v1;

DataType TypeOf(const v1::PortChange& change, DataType own, bool is_input) {
  const auto wanted = static_cast<DataType>(change.type());
  if (wanted == DataType::kUnspecified || wanted == own) return own;
  Require((wanted == DataType::kInt32 && own == DataType::kInt64) ||
              (is_input && Is8Bit(wanted) && IsFloat(own)),
          "--port: ", Quoted(change.name()), " is ", Name(own), ", which cannot become ",
          Name(wanted));
  return wanted;
}

}  // namespace

PortChanges::PortChanges(const v1::CompileOptions& options,
                         std::span<const std::string> input_names,
                         std::span<const std::string> output_names)
    : inputs(input_names.size()), outputs(output_names.size()) {
  for (const v1::PortChange& change : options.ports()) {
    size_t input = std::ranges::find(input_names, change.name()) - input_names.begin();
    const size_t output = std::ranges::find(output_names, change.name()) - output_names.begin();
    if (input == inputs.size() && output == outputs.size() &&
        !absl::SimpleAtoi(change.name(), &input))
      input = inputs.size();
    if (input >= inputs.size() && output == outputs.size())
      Refuse("--port: the model has no port ", Quoted(change.name()), ". Its inputs are ",
             Printable(absl::StrJoin(input_names, ", "), 500), ", and its outputs ",
             Printable(absl::StrJoin(output_names, ", "), 500));
    const v1::PortChange*& place = input < inputs.size() ? inputs[input] : outputs[output];
    Require(place == nullptr, "--port: ", Quoted(change.name()), " is given twice");
    Require(input < inputs.size() ||
                (!change.has_value() && change.mean().empty() && change.deviation().empty()),
            "--port: ", Quoted(change.name()),
            " is an output, so it takes no value, mean or deviation");
    Require(std::ranges::all_of(change.deviation(), [](double x) { return std::isnormal(x); }) &&
                std::ranges::all_of(change.mean(), [](double x) { return std::isfinite(x); }),
            "--port: a mean must be finite, and a deviation not 0");
    place = &change;
  }
}

TensorType ChangedInput(const v1::PortChange& change, const TensorType& own) {
  TensorType type = {TypeOf(change, own.type, /*is_input=*/true), own.shape};
  Require(IsFloat(own.type) || (change.mean().empty() && change.deviation().empty()),
          "--port: ", Quoted(change.name()), " is ", Name(own.type), ", so it has no mean");
  if (!change.channels_last()) return type;
  Require(Rank(own.shape) >= 3, "--port: ", Quoted(change.name()), " is ", ToString(own.shape),
          ", so it has no channels to move");
  std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
  return type;
}

Shape ShapeOfChannels(const v1::PortChange& change, const Shape& shape, int64_t count) {
  if (count == 1) return {};
  const bool is_first = Rank(shape) > 1 && shape[1] == count,
             is_last = !change.channels_last() && !shape.empty() && shape.back() == count;
  Require(is_first || is_last, "--port: ", Quoted(change.name()), " is ", ToString(shape),
          ", and has no axis of ", count, " channels");
  return With(Shape(shape.size(), 1), is_first ? 1 : Rank(shape) - 1, count);
}

Ref AddChangedInput(GraphWriter& g, const v1::PortChange& change, const TensorType& own) {
  if (change.has_value()) return Term(g, {}).Filled(own.type, own.shape, change.value()).ref();
  const TensorType passed = ChangedInput(change, own);
  Term x(g, g.Input(passed.type, passed.shape));
  x = Is8Bit(passed.type) && IsFloat(own.type) ? x.With(g.Dequantize(x.ref(), {passed.type}))
                                               : x.As(own.type);
  if (change.channels_last()) x = x.Moved(-1, 1);
  const auto channels = [&](std::vector<double> values) {
    return x.Values(DataType::kFloat32, ShapeOfChannels(change, own.shape, std::ssize(values)),
                    values);
  };
  if (!change.mean().empty()) x = x - channels({change.mean().begin(), change.mean().end()});
  std::vector<double> gains;
  for (const double deviation : change.deviation()) gains.push_back(1 / deviation);
  return (gains.empty() ? x : x * channels(gains)).ref();
}

Ref ChangeOutput(GraphWriter& g, const v1::PortChange& change, Ref own) {
  const Term y(g, own);
  Require(!change.channels_last() || y.rank() >= 3, "--port: ", Quoted(change.name()), " is ",
          ToString(y.shape()), ", so it has no channels to move");
  return (change.channels_last() ? y.Moved(1, -1) : y)
      .As(TypeOf(change, y.type(), /*is_input=*/false))
      .ref();
}

}  // namespace nforge::core::spelling
