#ifndef NFORGE_CORE_FRONTEND_SPELLING_RECURRENT_H_
#define NFORGE_CORE_FRONTEND_SPELLING_RECURRENT_H_

#include <array>
#include <vector>

#include "core/frontend/spelling/term.h"

namespace nforge::core::spelling {

// One direction of a recurrent layer, in any format's terms. It is unrolled into linear layers and
// gates, and all steps share its weights.
struct Recurrence {
  enum Kind : uint8_t { kTanh, kRelu, kGru, kLstm };

  Kind kind = kTanh;
  // [gates x units, features]. The biases may be absent.
  Term of_input, of_state, input_bias, state_bias;
  // Where each gate is among the rows: an LSTM's input, forget, candidate and output gate, or a
  // GRU's reset, update and candidate gate.
  std::array<int, 4> gates = {0, 1, 2, 3};
  // A GRU resets the state before its weights, and not after.
  bool resets_first = false;
  // An LSTM's: the weights of the cell in the input, forget and output gate, and of the result.
  std::array<Term, 3> peepholes;
  Term projection;
  // The limits of each gate's sum and of an LSTM's cell.
  double gate_limit = ir::kInfinity, cell_limit = ir::kInfinity;
  bool is_reversed = false;
  // [batch, units]. Absent ones are zeros. Afterwards they hold the last step's.
  Term hidden, cell;
};

// x is [steps, batch, features], and the result [steps, batch, units].
Term Unroll(const Term& x, Recurrence& layer);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_RECURRENT_H_
