#include "core/quantizer/rewrites/balance_joins.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace nforge::core::quantizer {
namespace {

// An operand that is so many times smaller than another has lost three bits.
constexpr double kLeastRatio = 8;

// 0 if it is not known.
double Magnitude(const ir::Program& program, const std::vector<int>& producers,
                 const TensorStatistics& statistics, TensorId id) {
  while (!statistics.extremes[id] && producers[id] >= 0 &&
         program.ops[producers[id]].inputs.size() == 1)
    id = program.ops[producers[id]].inputs[0];
  const Extremes* values = statistics.extremes[id].get();
  return values != nullptr && values->is_finite() ? values->range().magnitude() : 0;
}

}  // namespace

bool BalanceJoins(FloatModel& model, const TensorStatistics& statistics) {
  const ir::Program& program = model.program;
  const std::vector<std::vector<int>> readers = ReadersOf(program);
  const std::vector<int> producers = program.Producers();
  // By a join's result: the factor of each operand, and of each channel.
  std::map<TensorId, std::vector<double>> of_operands, of_channels;
  for (const Op& op : program.ops) {
    const auto is_dense = [&](int reader) {
      return reader != kOutside && IsLayer(program.ops[reader]) &&
             program.ops[reader].kind != kDepthwiseConv;
    };
    if (op.kind != kConcat || op.axes[0] != kChannelAxis ||
        !std::ranges::all_of(readers[op.output], is_dense))
      continue;
    std::vector<double> factors;
    for (const TensorId input : op.inputs)
      factors.push_back(Magnitude(program, producers, statistics, input));
    const double widest = std::ranges::max(factors);
    for (double& factor : factors)
      factor = factor > 0 && widest / factor >= kLeastRatio && widest / factor < 1e6
                   ? widest / factor
                   : 1;
    if (std::ranges::max(factors) == 1) continue;
    for (size_t i = 0; i < factors.size(); ++i) {
      std::vector<double>& channels = of_channels[op.output];
      channels.insert(channels.end(), program.shape(op.inputs[i])[kChannelAxis], factors[i]);
    }
    of_operands[op.output] = std::move(factors);
  }
  if (of_operands.empty()) return false;
  Rewrite(model, [&](ir::Builder& b, const Op& op, int) {
    Op copy = op;
    if (const auto join = of_operands.find(op.output); join != of_operands.end()) {
      for (size_t i = 0; i < op.inputs.size(); ++i)
        copy.inputs[i] = b.Scale(op.inputs[i], join->second[i]);
      model.notes(op.output).twin = {};
      return b.Add(std::move(copy), b.shape(op.output));
    }
    const auto read = IsLayer(op) ? of_channels.find(op.inputs[0]) : of_channels.end();
    if (read == of_channels.end()) return -1;
    const Shape& shape = op.filter->weights.shape();
    const int64_t taps = Product(shape, 2, Rank(shape));
    std::vector<float> weights = FloatsOf(op.filter->weights);
    for (int64_t i = 0; i < std::ssize(weights); ++i)
      weights[i] /= static_cast<float>(read->second[i / taps % shape[1]]);
    copy.filter = std::make_shared<const ir::Filter>(
        ir::Filter{FloatConstant(shape, weights), op.filter->bias});
    return b.Add(std::move(copy), b.shape(op.output));
  });
  return true;
}

}  // namespace nforge::core::quantizer
