#ifndef NFORGE_CORE_BACKEND_WHOLE_MODEL_HELD_VALUES_H_
#define NFORGE_CORE_BACKEND_WHOLE_MODEL_HELD_VALUES_H_

#include <vector>

#include "core/backend/executorch/kernels/overflow.h"
#include "core/builtins/float_call.h"
#include "core/builtins/folded_constants.h"
#include "core/builtins/subgraph_builder.h"
#include "core/passes/partition/cpu_program.h"

namespace nforge::core::whole {

using builtins::Builtin;
using builtins::Document;
using builtins::HeldType;
using builtins::Options;
using builtins::OptionsTable;
using builtins::SubgraphBuilder;

// Which tensor of the model holds each node's value, and the conversions to what a reader wants.
// Constants and dequantized values are made only when they are read.
class HeldValues {
 public:
  // A value as it was written. A uint8 one may be held as int8 minus 128.
  struct Held {
    int tensor = -1;
    // It has rank 4, and axis 1 moved to the end.
    bool channels_last = false;
  };

  HeldValues(const VerifiedGraph& graph, const FoldedConstants& constants, const CpuProgram& cpu,
             SubgraphBuilder& builder)
      : graph_(graph),
        constants_(constants),
        cpu_(cpu),
        b_(builder),
        held_(graph.size()),
        unbounded_(cpu::FindUnboundedValues(graph)) {}

  // Whether Get can make it without a step of its own.
  bool IsMadeOnDemand(NodeId id) const;
  void Set(NodeId id, Held held) { held_[id] = held; }
  Held Get(NodeId id);
  // Without making it. The tensor is -1 if there is none yet.
  Held Peek(NodeId id) const { return held_[id]; }

  // In the node's own type and shape, or channels-last.
  int Plain(NodeId id, bool channels_last = false);
  // An 8-bit node as int8 with these parameters, in the layout that it has.
  Held Signed(NodeId id, ir::Quant quant);
  int InLayout(NodeId id, Held held, bool channels_last);
  // With the type and the quantization of `wanted`.
  int As(NodeId id, const Document::Tensor& wanted);

  // Runs a quantize call with one scale.
  void Quantize(NodeId id);

 private:
  int Converted(int x, const Document::Tensor& wanted);
  Held Dequantize(NodeId id);

  const VerifiedGraph& graph_;
  const FoldedConstants& constants_;
  const CpuProgram& cpu_;
  SubgraphBuilder& b_;
  std::vector<Held> held_;
  // QUANTIZE does not saturate an infinity.
  const std::vector<bool> unbounded_;
};

// The description of an 8-bit tensor whose values have `quant` as int8.
Document::Tensor EightBit(DataType type, ir::Quant quant, Shape shape = {});

}  // namespace nforge::core::whole

#endif  // NFORGE_CORE_BACKEND_WHOLE_MODEL_HELD_VALUES_H_
