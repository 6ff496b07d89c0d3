#include <cmath>

#include "core/evaluate/kernels/fixed_point.h"
#include "core/evaluate/kernels/kernel.h"

namespace nforge::core::evaluate {
namespace {

void RequireOperand(const Preparation& op, int index, TensorType type, const Shape& shape) {
  Require(op.type(index) == type && op.shape(index) == shape, "its input ", index,
          " has the wrong type or shape");
}

void RequireState(const Preparation& op, int index, TensorType type, const Shape& shape) {
  RequireOperand(op, index, type, shape);
  Require(op.input(index).is_variable, "its input ", index, " is no variable");
}

// The sum wraps around, as it does on a board.
template <typename Weight, typename T>
int32_t Dot(const Weight* weights, const T* x, int32_t zero_point, int64_t count,
            int32_t first = 0) {
  auto sum = static_cast<uint32_t>(first);
  for (int64_t i = 0; i < count; ++i)
    sum += static_cast<uint32_t>(weights[i] * static_cast<int16_t>(x[i] - zero_point));
  return static_cast<int32_t>(sum);
}

// The operands of UNIDIRECTIONAL_SEQUENCE_LSTM. The gates are input, forget, candidate and output.
constexpr int kInputWeights = 1, kRecurrentWeights = 5, kGateBiases = 12, kHidden = 18, kCell = 19,
              kGates = 4, kCandidate = 2;

struct LstmSizes {
  explicit LstmSizes(const Preparation& op) {
    const auto& options = op.options<litert::LstmOptions>(Options::SequenceLstm);
    constexpr int kTanh = 4;
    for (const int extra : {9, 10, 11, 16, 17, 20, 21, 22, 23})
      Require(!op.Has(extra), "it has peepholes, a projection or layer norms");
    Require(options.activation() == kTanh, "its activation is not tanh");
    is_time_major = options.time_major();
    steps = op.shape(0)[is_time_major ? 0 : 1];
    batch = op.shape(0)[is_time_major ? 1 : 0];
    depth = op.shape(0)[2];
    units = op.output().shape[2];
    clip = options.cell_clip() > 0 ? options.cell_clip() : INFINITY;
    const bool is_int8 = op.type() == TensorType::INT8;
    for (int gate = 0; gate < kGates; ++gate) {
      RequireOperand(op, kInputWeights + gate, op.type(), {units, depth});
      RequireOperand(op, kRecurrentWeights + gate, op.type(), {units, units});
      RequireOperand(op, kGateBiases + gate, is_int8 ? TensorType::INT32 : op.type(), {units});
    }
    RequireState(op, kHidden, op.type(), {batch, units});
    RequireState(op, kCell, is_int8 ? TensorType::INT16 : op.type(), {batch, units});
  }

  // `step` gets one input, the two states, and the place for the next hidden state.
  template <typename T, typename Cell, typename Step>
  void ForEachStep(const Operands& at, Step step) const {
    for (int64_t row = 0; row < steps * batch; ++row) {
      const int64_t item = is_time_major ? row % batch : row / steps;
      T *hidden = at.state<T>(kHidden) + item * units, *next = at.out<T>() + row * units;
      step(at.in<T>(0) + row * depth, hidden, at.state<Cell>(kCell) + item * units, next);
      std::copy_n(next, units, hidden);
    }
  }

  bool is_time_major = false;
  int64_t steps = 0, batch = 0, depth = 0, units = 0;
  float clip = 0;
};

Kernel PrepareFloatLstm(const Preparation& op) {
  return [sizes = LstmSizes(op)](const Operands& at) {
    const simd::VectorKernels& vectors = simd::Kernels();
    const int64_t units = sizes.units;
    std::vector<float> gates(kGates * units), products(std::max(sizes.depth, units));
    const auto dot = [&](const float* weights, const float* x, int64_t count) {
      vectors.binary(simd::Binary::kMul, {weights, 1}, {x, 1}, count, -INFINITY, INFINITY,
                     products.data());
      return vectors.sum(products.data(), count);
    };
    sizes.ForEachStep<float, float>(at, [&](const float* x, const float* hidden, float* cell,
                                            float* next) {
      for (int gate = 0; gate < kGates; ++gate) {
        float* values = &gates[gate * units];
        for (int64_t i = 0; i < units; ++i)
          values[i] = dot(at.in<float>(kInputWeights + gate) + i * sizes.depth, x, sizes.depth) +
                      at.in<float>(kGateBiases + gate)[i] +
                      dot(at.in<float>(kRecurrentWeights + gate) + i * units, hidden, units);
        vectors.unary(gate == kCandidate ? simd::Unary::kTanh : simd::Unary::kSigmoid, values,
                      units, values);
      }
      for (int64_t i = 0; i < units; ++i)
        cell[i] = std::clamp(gates[units + i] * cell[i] + gates[i] * gates[2 * units + i],
                             -sizes.clip, sizes.clip);
      vectors.unary(simd::Unary::kTanh, cell, units, next);
      for (int64_t i = 0; i < units; ++i) next[i] *= gates[3 * units + i];
    });
  };
}

// A gate's sums are in Q12, and its values in Q15. The cell's scale is a power of two.
Kernel PrepareInt8Lstm(const Preparation& op) {
  const LstmSizes sizes(op);
  const ir::Quant in = QuantOf(op.input(0)), state = QuantOf(op.input(kHidden));
  const double cell_scale = QuantOf(op.input(kCell)).scale;
  std::array<FixedScale, kGates> of_input, of_hidden;
  for (int gate = 0; gate < kGates; ++gate) {
    of_input[gate] =
        ToFixed(std::ldexp(in.scale * QuantOf(op.input(kInputWeights + gate)).scale, 12));
    of_hidden[gate] =
        ToFixed(std::ldexp(state.scale * QuantOf(op.input(kRecurrentWeights + gate)).scale, 12));
  }
  const FixedScale of_kept = ToFixed(0x1p-15), of_added = ToFixed(0x1p-30 / cell_scale),
                   of_result = ToFixed(0x1p-30 / state.scale);
  const auto most = static_cast<int64_t>(std::min(sizes.clip / cell_scale, 32767.0)),
             least = std::isinf(sizes.clip) ? INT16_MIN : -most;
  const auto to_q12 = static_cast<int>(std::lround(std::log2(cell_scale))) + 12;
  Require(std::abs(to_q12) <= 12, "its cell's scale is out of range");
  return [=](const Operands& at) {
    sizes.ForEachStep<int8_t, int16_t>(at, [&](const int8_t* x, const int8_t* hidden, int16_t* cell,
                                               int8_t* next) {
      for (int64_t i = 0; i < sizes.units; ++i) {
        std::array<int32_t, kGates> gates = {};
        for (int gate = 0; gate < kGates; ++gate) {
          const int32_t fed =
              Dot(at.in<int8_t>(kInputWeights + gate) + i * sizes.depth, x, in.zero_point,
                  sizes.depth, at.in<int32_t>(kGateBiases + gate)[i]);
          const int32_t recalled = Dot(at.in<int8_t>(kRecurrentWeights + gate) + i * sizes.units,
                                       hidden, state.zero_point, sizes.units);
          const int32_t sum =
              Saturate<int16_t>(Saturate<int16_t>(Rescale(fed, of_input[gate])) +
                                Saturate<int16_t>(Rescale(recalled, of_hidden[gate])));
          gates[gate] = gate == kCandidate ? Tanh16(3 * sum) : Logistic16(3 * sum);
        }
        const int64_t total = Saturate<int16_t>(Rescale(gates[1] * cell[i], of_kept)) +
                              Saturate<int16_t>(Rescale(gates[0] * gates[kCandidate], of_added));
        cell[i] = static_cast<int16_t>(std::clamp(total, least, most));
        const int32_t tripled =
            to_q12 >= 0 ? cell[i] * (3 << to_q12) : (3 * cell[i] + (1 << (-to_q12 - 1))) >> -to_q12;
        next[i] = Saturate<int8_t>(int64_t{Rescale(Tanh16(tripled) * gates[3], of_result)} +
                                   state.zero_point);
      }
    });
  };
}

// Each filter keeps its last few results, and weighs them. `State` is int8 or int16.
template <typename State>
Kernel PrepareInt8Svdf(const Preparation& op) {
  const int64_t batch = op.shape(0)[0], depth = op.shape(0)[1], filters = op.shape(1)[0],
                units = op.output().shape[1];
  Require(Rank(op.shape(2)) == 2 && op.shape(2)[1] > 0 && filters % units == 0,
          "its weights do not fit each other");
  const int64_t memory = op.shape(2)[1];
  RequireOperand(op, 1, TensorType::INT8, {filters, depth});
  RequireOperand(op, 2, op.type(4), {filters, memory});
  if (op.Has(3)) RequireOperand(op, 3, TensorType::INT32, {units});
  RequireState(op, 4, op.type(4), {batch, filters * memory});
  const ir::Quant in = QuantOf(op.input(0)), kept = QuantOf(op.input(4)),
                  out = QuantOf(op.output());
  const FixedScale to_state = ToFixed(in.scale * QuantOf(op.input(1)).scale / kept.scale),
                   to_result = ToFixed(kept.scale * QuantOf(op.input(2)).scale / out.scale);
  return [=, has_bias = op.Has(3)](const Operands& at) {
    for (int64_t place = 0; place < batch * units; ++place) {
      const int64_t item = place / units, unit = place % units;
      int32_t sum = has_bias ? at.in<int32_t>(3)[unit] : 0;
      for (int64_t filter = unit * (filters / units); filter < (unit + 1) * (filters / units);
           ++filter) {
        State* past = at.state<State>(4) + (item * filters + filter) * memory;
        std::shift_left(past, past + memory, 1);
        const int32_t newest = Dot(at.in<int8_t>(1) + filter * depth,
                                   at.in<int8_t>(0) + item * depth, in.zero_point, depth);
        past[memory - 1] =
            static_cast<State>(Saturate<State>(Rescale(newest, to_state)) + kept.zero_point);
        sum = Dot(at.in<State>(2) + filter * memory, past, kept.zero_point, memory, sum);
      }
      at.out<int8_t>()[place] = Saturate<int8_t>(int64_t{Rescale(sum, to_result)} + out.zero_point);
    }
  };
}

}  // namespace

Kernel PrepareRecurrent(Preparation& op) {
  if (op.code() == Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM) {
    Require(op.AllAre(TensorType::FLOAT32) || op.AllAre(TensorType::INT8), "it works on ",
            litert::TypeName(op.type()));
    return op.type() == TensorType::INT8 ? PrepareInt8Lstm(op) : PrepareFloatLstm(op);
  }
  if (op.code() != Builtin::SVDF) return nullptr;
  Require(op.AllAre(TensorType::INT8) &&
              (op.type(4) == TensorType::INT8 || op.type(4) == TensorType::INT16),
          "it works on ", litert::TypeName(op.type()));
  return op.type(4) == TensorType::INT8 ? PrepareInt8Svdf<int8_t>(op)
                                        : PrepareInt8Svdf<int16_t>(op);
}

}  // namespace nforge::core::evaluate
