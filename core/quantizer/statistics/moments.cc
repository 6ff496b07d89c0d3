#include "core/quantizer/statistics/moments.h"

#include <array>
#include <numeric>
#include <utility>

#include "core/base/status_macros.h"
#include "core/evaluate/kernels/loops.h"
#include "core/evaluate/simd/vector_kernels.h"
#include "core/quantizer/statistics/column_sums.h"

namespace nforge::core::quantizer {
namespace {

// Adds one sample's values to their channels.
void AddSample(const TensorValues& tensor, const Shape& channels, ColumnSums& sums,
               std::vector<Moments>& moments) {
  const Shape stored = Permute(tensor.shape, tensor.order), kept = Permute(channels, tensor.order);
  const int64_t count = NumElements(kept);
  // Mostly the channels are the last axes in memory, and the tensor is a matrix of them.
  const auto first = static_cast<int>(
      std::ranges::find_if(kept, [](int64_t size) { return size > 1; }) - kept.begin());
  const bool is_matrix = Product(stored, first, Rank(stored)) == count;
  const int64_t copies = is_matrix ? CeilDiv(simd::kPanel, count) : 1, width = count * copies;
  sums.Clear(width);
  if (is_matrix) {
    const int64_t rows = std::ssize(tensor.values) / width;
    sums.AddRows(tensor.values.data(), rows, width, width);
    sums.AddRows(tensor.values.data() + rows * width, 1, 0, std::ssize(tensor.values) % width);
  } else {
    const evaluate::BroadcastRows<1> rows(stored, {kept});
    rows.ForEach([&](int64_t start, const std::array<int64_t, 1>& channel) {
      const bool is_across = rows.step(0) != 0;
      sums.AddRows(&tensor.values[start], is_across ? 1 : rows.length(), 1,
                   is_across ? rows.length() : 1, channel[0]);
    });
  }
  const Dims strides = Permute(ContiguousStrides(channels), tensor.order);
  const bool is_in_order = IsContiguous(channels, tensor.order);
  for (int64_t channel = 0; channel < count; ++channel) {
    Moments own = {.count = static_cast<double>(tensor.values.size()) / static_cast<double>(count)};
    for (int64_t column = channel; column < width; column += count) {
      own.least[0] = std::min(own.least[0], sums.least[column]);
      own.most[0] = std::max(own.most[0], sums.most[column]);
      own.sum += sums.sum[column];
      own.squares += sums.squares[column];
    }
    int64_t index = is_in_order ? channel : 0;
    for (int64_t rest = channel, axis = Rank(kept) - 1; !is_in_order && axis >= 0;
         rest /= kept[axis--])
      index += rest % kept[axis] * strides[axis];
    moments[index].Add(own);
  }
}

// The values are [batch, positions, groups, channels].
RowSpread SpreadOf(const Op& norm, std::span<const float> values, const Shape& shape) {
  RowSpread spread;
  const auto count = static_cast<double>(shape[1] * shape[3]);
  for (int64_t row = 0; row < shape[0] * shape[2]; ++row) {
    const auto each = [&](auto visit) {
      for (int64_t position = 0; position < shape[1]; ++position)
        visit(values.subspan(
            ((row / shape[2] * shape[1] + position) * shape[2] + row % shape[2]) * shape[3],
            shape[3]));
    };
    double mean = 0, squares = 0, greatest = 0;
    if (norm.kind == kStandardize)
      each([&](std::span<const float> run) {
        mean += simd::Kernels().sum(run.data(), std::ssize(run)) / count;
      });
    each([&](std::span<const float> run) {
      for (const float value : run) {
        squares += (value - mean) * (value - mean);
        greatest = std::max(greatest, std::abs(value - mean));
      }
    });
    const double variance = squares / count;
    spread.Add({variance, variance, greatest, std::abs(mean),
                std::abs(mean) / std::sqrt(variance + norm.value + 1e-30)});
  }
  return spread;
}

}  // namespace

void Moments::Add(const Moments& other) {
  least[1] = std::min({std::max(least[0], other.least[0]), least[1], other.least[1]});
  least[0] = std::min(least[0], other.least[0]);
  most[1] = std::max({std::min(most[0], other.most[0]), most[1], other.most[1]});
  most[0] = std::max(most[0], other.most[0]);
  sum += other.sum;
  squares += other.squares;
  count += other.count;
}

void Moments::Shift(double offset) {
  for (float* extreme : {&least[0], &least[1], &most[0], &most[1]})
    *extreme += static_cast<float>(offset);
  squares += offset * (2 * sum + offset * count);
  sum += offset * count;
}

void RowSpread::Add(const RowSpread& other) {
  least_variance = std::min(least_variance, other.least_variance);
  greatest_variance = std::max(greatest_variance, other.greatest_variance);
  greatest_value = std::max(greatest_value, other.greatest_value);
  greatest_mean = std::max(greatest_mean, other.greatest_mean);
  greatest_offset = std::max(greatest_offset, other.greatest_offset);
}

absl::StatusOr<ChannelStatistics> MeasureChannels(const FloatModel& model,
                                                  std::span<const TensorId> measured,
                                                  const Factors& factors, const Samples& samples,
                                                  const evaluate::Crew& crew) {
  const size_t tensors = model.program.tensors.size();
  ChannelStatistics total = {std::vector<std::vector<Moments>>(tensors),
                             std::vector<RowSpread>(tensors), samples.count()};
  std::vector<TensorId> watched(measured.begin(), measured.end());
  for (const TensorId id : measured) total.channels[id].resize(factors.of[id].numbers().size());
  std::vector<std::vector<const Op*>> norms(tensors);
  for (const Op& op : model.program.ops) {
    if (!IsNorm(op.kind)) continue;
    const TensorId x = op.inputs[0];
    if (norms[x].empty() && total.channels[x].empty()) watched.push_back(x);
    norms[x].push_back(&op);
  }
  const FloatRuns runs(model, watched, samples);
  NFORGE_RETURN_IF_ERROR(CheckWork(samples.count(), runs.executable()));
  std::vector partial(crew.threads, total);
  std::vector<ColumnSums> sums(crew.threads);
  NFORGE_RETURN_IF_ERROR(runs.Run(
      crew,
      [&](int thread, int64_t, TensorId id, const TensorValues& tensor) {
        if (!total.channels[id].empty())
          AddSample(tensor, factors.of[id].shape(), sums[thread], partial[thread].channels[id]);
        std::vector<float> buffer;
        for (const Op* norm : norms[id])
          partial[thread].spreads[norm->output].Add(
              SpreadOf(*norm, tensor.RowMajor(buffer), tensor.shape));
      },
      [&](int thread) {
        for (const TensorId id : measured) {
          for (size_t channel = 0; channel < total.channels[id].size(); ++channel)
            total.channels[id][channel].Add(
                std::exchange(partial[thread].channels[id][channel], {}));
        }
      }));
  for (const ChannelStatistics& part : partial) {
    for (size_t id = 0; id < tensors; ++id) total.spreads[id].Add(part.spreads[id]);
  }
  return total;
}

}  // namespace nforge::core::quantizer
