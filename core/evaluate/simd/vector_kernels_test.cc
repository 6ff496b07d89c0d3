#include "core/evaluate/simd/vector_kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace nforge::core::simd {
namespace {

// Calls `compute` with each instruction set that this processor has. All must give the same bits.
template <typename Compute>
auto OnAllTargets(Compute compute) {
  auto best = compute();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(compute(), best) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
  return best;
}

template <typename T>
std::vector<T> Noise(int64_t count, int seed, float size = 127) {
  std::mt19937 random(seed);
  // A kernel may read a vector's length past the end.
  std::vector<T> values(count + 64);
  for (T& value : values)
    value = static_cast<T>(std::uniform_real_distribution(-size, size)(random));
  return values;
}

std::vector<int32_t> Steps(int count, int step) {
  std::vector<int32_t> steps(count);
  for (int i = 0; i < count; ++i) steps[i] = i * step;
  return steps;
}

TEST(VectorKernels, FloatProductsAreThoseOfAPlainLoop) {
  for (const auto [rows, depth, columns] :
       {std::array{1, 1, 1}, {7, 33, 17}, {29, 5, 100}, {3, 200, 48}}) {
    const auto input = Noise<float>(int64_t{rows} * depth, 1, 1),
               weights = Noise<float>(int64_t{columns + kPanel} * depth, 2, 1),
               bias = Noise<float>(columns, 3, 1);
    const std::vector<float> result = OnAllTargets([&] {
      std::vector<float> out(static_cast<size_t>(rows) * columns);
      Kernels().multiply_floats({input.data(),
                                 Steps(rows, depth),
                                 Steps(rows, columns),
                                 Steps(1, 0),
                                 depth,
                                 weights.data(),
                                 columns,
                                 nullptr,
                                 {bias.data(), -2, 3},
                                 out.data()});
      return out;
    });
    for (int i = 0; i < rows * columns; ++i) {
      const int c = i % columns;
      double sum = bias[c];
      for (int k = 0; k < depth; ++k)
        sum += double{input[i / columns * depth + k]} *
               weights[(c / kPanel * depth + k) * kPanel + c % kPanel];
      ASSERT_NEAR(result[i], std::clamp(sum, -2.0, 3.0), 1e-5);
    }
  }
}

TEST(VectorKernels, Int8ProductsAreThoseOfAPlainLoop) {
  for (const auto [rows, depth, columns] : {std::array{1, 4, 1}, {7, 36, 17}, {29, 8, 100}}) {
    const auto input = Noise<int8_t>(int64_t{rows} * depth, 1),
               weights = Noise<int8_t>(int64_t{columns + kPanel} * depth, 2);
    const auto bias = Noise<int32_t>(columns, 3, 5000);
    const std::vector<int32_t> half(columns + 64, 1 << 30), none(columns + 64),
        shift(columns + 64, 9);
    const std::vector<int8_t> result = OnAllTargets([&] {
      std::vector<int8_t> out(static_cast<size_t>(rows) * columns);
      Kernels().multiply_int8({input.data(),
                               Steps(rows, depth),
                               Steps(rows, columns),
                               Steps(1, 0),
                               depth,
                               weights.data(),
                               columns,
                               nullptr,
                               {bias.data(), half.data(), none.data(), shift.data(), 5, -128, 127},
                               out.data()});
      return out;
    });
    for (int i = 0; i < rows * columns; ++i) {
      const int c = i % columns;
      int sum = bias[c];
      for (int k = 0; k < depth; ++k)
        sum += static_cast<uint8_t>(input[i / columns * depth + k]) *
               weights[((c / kPanel * depth / 4 + k / 4) * kPanel + c % kPanel) * 4 + k % 4];
      ASSERT_EQ(result[i],
                std::clamp(std::round(std::floor(sum / 2.0 + 0.5) / 512) + 5, -128.0, 127.0));
    }
  }
}

TEST(VectorKernels, DepthwiseSumsAreThoseOfAPlainLoop) {
  constexpr int kChannels = 21, kPadded = 32, kWidth = 11, kTaps = 3;
  const auto input = Noise<float>(int64_t{kWidth + kTaps} * kChannels, 1, 1),
             weights = Noise<float>(int64_t{kTaps} * kPadded, 2, 1),
             bias = Noise<float>(kPadded, 3, 1);
  const std::vector<float> result = OnAllTargets([&] {
    std::vector<float> out(size_t{kWidth} * kChannels);
    Kernels().depthwise_floats({input.data(),
                                Steps(kTaps, kChannels),
                                kChannels,
                                weights.data(),
                                kWidth,
                                kChannels,
                                {bias.data(), -9, 9},
                                out.data()});
    return out;
  });
  for (int i = 0; i < kWidth * kChannels; ++i) {
    double sum = bias[i % kChannels];
    for (int tap = 0; tap < kTaps; ++tap)
      sum += double{input[i + tap * kChannels]} * weights[tap * kPadded + i % kChannels];
    ASSERT_NEAR(result[i], sum, 1e-5);
  }
}

TEST(VectorKernels, FunctionsAreThoseOfTheCLibrary) {
  const std::pair<Unary, double (*)(double)> functions[] = {
      {Unary::kErf, [](double x) { return std::erf(x); }},
      {Unary::kExp, [](double x) { return std::exp(x); }},
      {Unary::kTanh, [](double x) { return std::tanh(x); }},
      {Unary::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {Unary::kGelu, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }},
      {Unary::kHardSwish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }}};
  constexpr int kCount = 1001;
  const auto input = Noise<float>(kCount, 4, 12);
  for (const auto& [kind, plain] : functions) {
    const std::vector<float> result = OnAllTargets([&] {
      std::vector<float> out(kCount);
      Kernels().unary(kind, input.data(), kCount, out.data());
      return out;
    });
    for (int i = 0; i < kCount; ++i)
      ASSERT_NEAR(result[i], plain(input[i]), 2e-6 * (1 + std::abs(plain(input[i])))) << input[i];
  }
}

TEST(VectorKernels, SumsAndSoftmaxesDoNotDependOnTheWidthOfAVector) {
  for (const int count : {1, 15, 16, 100, 1003}) {
    const auto input = Noise<float>(count, 5, 4);
    double sum = 0, powers = 0;
    for (int i = 0; i < count; ++i) {
      sum += input[i];
      powers += std::exp(double{input[i]});
    }
    EXPECT_NEAR(OnAllTargets([&] { return Kernels().sum(input.data(), count); }), sum, 1e-3);
    const std::vector<float> result = OnAllTargets([&] {
      std::vector<float> out(count);
      Kernels().softmax(input.data(), count, 1, out.data());
      return out;
    });
    for (int i = 0; i < count; ++i)
      ASSERT_NEAR(result[i], std::exp(double{input[i]}) / powers, 1e-6);
  }
}

}  // namespace

}  // namespace nforge::core::simd
