#include "core/evaluate/runner.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>

#include "core/base/refusal.h"
#include "core/base/text.h"

namespace nforge::core::evaluate {
namespace {

// A loop that does not end must not hold a worker.
constexpr int64_t kMaxLoopSteps = 1 << 20;

void FillWithZeros(const Document::Tensor& tensor, char* data) {
  const bool has_offset = tensor.type == TensorType::INT8 && !tensor.zero_points.empty();
  std::memset(data, has_offset ? static_cast<int>(tensor.zero_points[0]) : 0, BytesOf(tensor));
}

ir::Quant QuantOrIdentity(const Document::Tensor& tensor) {
  return tensor.type == TensorType::FLOAT32 || tensor.scales.empty() || tensor.scales[0] == 0
             ? ir::Quant{1, 0}
             : QuantOf(tensor);
}

template <typename Visit>
void WithType(const Document::Tensor& tensor, Visit visit) {
  const Kernel known = ForType(tensor.type, [&](auto zero) -> Kernel {
    visit(zero);
    return [](const Operands&) {};
  });
  if (!known) Refuse("the tensor ", Quoted(tensor.name), " holds ", litert::TypeName(tensor.type));
}

}  // namespace

Runner::Runner(const Executable& model)
    : model_(model), memory_(model.runner_bytes() + kSlackBytes) {
  void* start = memory_.data();
  size_t space = memory_.size();
  char* next = static_cast<char*>(std::align(kSlackBytes, 0, start, space));
  for (const Executable::Routine& routine : model.routines_) {
    std::vector<char*>& frame = frames_.emplace_back();
    for (size_t id = 0; id < routine.offsets.size(); ++id)
      frame.push_back(routine.offsets[id] >= 0
                          ? next + routine.offsets[id]
                          : const_cast<char*>(routine.graph.tensors[id].data.data()));
    next += routine.bytes;
  }
  scratch_ = next;
  Reset();
}

void Runner::Reset() {
  variables_.assign(model_.variables_.size(), std::nullopt);
  was_called_.assign(frames_.size(), false);
  for (size_t routine = 0; model_.has_state() && routine < frames_.size(); ++routine) {
    const Executable::Routine& own = model_.routines_[routine];
    for (size_t id = 0; id < own.offsets.size(); ++id) {
      if (own.graph.tensors[id].is_variable && own.offsets[id] >= 0)
        FillWithZeros(own.graph.tensors[id], frames_[routine][id]);
    }
  }
}

void Runner::Run(Observer observe) {
  next_step_ = 0;
  RunUntil(-1, observe);
}

void Runner::RunUntil(int stop, Observer observe) {
  const auto show = [&](const std::vector<int>& tensors) {
    for (const int id : tensors) {
      if (model_.observed_[id] && id != stop) observe(id, data(id));
    }
  };
  if (next_step_ == 0) {
    loop_steps_ = 0;
    show(model_.graph().inputs);
  }
  for (const std::vector<Executable::Step>& steps = model_.routines_[0].steps;
       next_step_ < steps.size();) {
    const Executable::Step& step = steps[next_step_++];
    RunStep(0, step);
    show(step.op.outputs);
    if (std::ranges::count(step.op.outputs, stop) > 0) return;
  }
}

void Runner::RunStep(int routine, const Executable::Step& step) try {
  step.kernel ? step.kernel({frames_[routine], step.op, scratch_}) : Steer(routine, step);
} catch (const Refusal& refusal) {
  const std::vector<int>& outputs = step.op.outputs;
  Refuse(
      step.op.name(),
      outputs.empty() ? "" : " " + Quoted(model_.routines_[routine].graph.tensors[outputs[0]].name),
      ": ", refusal.what());
}

void Runner::Pass(int source, std::span<const int> from, int target, std::span<const int> to) {
  for (size_t i = 0; i < from.size(); ++i) {
    const int64_t bytes = BytesOf(model_.routines_[source].graph.tensors[from[i]]);
    Require(bytes == BytesOf(model_.routines_[target].graph.tensors[to[i]]),
            "a tensor changes its size");
    std::copy_n(frames_[source][from[i]], bytes, frames_[target][to[i]]);
  }
}

void Runner::Call(int caller, std::span<const int> arguments, int routine) {
  loop_steps_ += 1 + std::ssize(model_.routines_[routine].steps);
  Require(loop_steps_ <= kMaxLoopSteps, "its loops take over ", kMaxLoopSteps, " steps");
  Pass(caller, arguments, routine, model_.routines_[routine].graph.inputs);
  for (const Executable::Step& step : model_.routines_[routine].steps) RunStep(routine, step);
}

void Runner::Steer(int routine, const Executable::Step& step) {
  const Document::Operator& op = step.op;
  const Operands at(frames_[routine], op, scratch_);
  const auto results_of = [this](int callee) {
    return std::span(model_.routines_[callee].graph.outputs);
  };
  if (op.code == Builtin::VAR_HANDLE) {
    *at.out<int32_t>() = step.targets[0];
  } else if (op.code == Builtin::CALL_ONCE) {
    if (!was_called_[step.targets[0]]) Call(routine, {}, step.targets[0]);
    was_called_[step.targets[0]] = true;
  } else if (op.code == Builtin::IF) {
    const int branch = step.targets[*at.in<uint8_t>(0) != 0 ? 0 : 1];
    Call(routine, std::span(op.inputs).subspan(1), branch);
    Pass(branch, results_of(branch), routine, op.outputs);
  } else if (op.code == Builtin::WHILE) {
    const int condition = step.targets[0], body = step.targets[1];
    Pass(routine, op.inputs, routine, op.outputs);
    for (Call(routine, op.outputs, condition); *frames_[condition][results_of(condition)[0]] != 0;
         Call(routine, op.outputs, condition)) {
      Call(routine, op.outputs, body);
      Pass(body, results_of(body), routine, op.outputs);
    }
  } else {
    const int32_t handle = *at.in<int32_t>(0);
    Require(handle >= 0 && handle < std::ssize(variables_), "its variable does not exist");
    std::optional<std::string>& value = variables_[handle];
    const std::vector<Document::Tensor>& tensors = model_.routines_[routine].graph.tensors;
    if (op.code == Builtin::ASSIGN_VARIABLE) {
      value.emplace(at.in(1), BytesOf(tensors[op.inputs[1]]));
    } else if (value) {
      Require(BytesOf(tensors[op.outputs[0]]) == value->size(), "its variable changes its size");
      std::ranges::copy(*value, at.out());
    } else {
      FillWithZeros(tensors[op.outputs[0]], at.out());
    }
  }
}

void ReadReals(const Document::Tensor& tensor, const char* data, std::span<float> reals) {
  const ir::Quant quant = QuantOrIdentity(tensor);
  WithType(tensor, [&]<typename T>(T) {
    const T* stored = reinterpret_cast<const T*>(data);
    const auto zero_point = static_cast<float>(quant.zero_point);
    for (size_t i = 0; i < reals.size(); ++i)
      reals[i] = (static_cast<float>(stored[i]) - zero_point) * quant.scale;
  });
}

template <typename Real>
void WriteReals(const Document::Tensor& tensor, std::span<const Real> reals, char* data) {
  const ir::Quant quant = QuantOrIdentity(tensor);
  WithType(tensor, [&]<typename T>(T) {
    T* stored = reinterpret_cast<T*>(data);
    if constexpr (std::is_floating_point_v<T>) {
      std::ranges::transform(reals, stored, [](Real real) { return static_cast<T>(real); });
    } else if constexpr (sizeof(T) <= 2) {
      const auto least = static_cast<float>(std::numeric_limits<T>::min() - quant.zero_point),
                 most = static_cast<float>(std::numeric_limits<T>::max() - quant.zero_point);
      for (size_t i = 0; i < reals.size(); ++i) {
        // A NaN becomes the least value. Adding just under a half and cutting rounds away from
        // zero.
        const float steps =
            std::min(std::max(least, static_cast<float>(reals[i]) / quant.scale), most);
        stored[i] = static_cast<T>(static_cast<int32_t>(steps + std::copysign(0.49999997F, steps)) +
                                   quant.zero_point);
      }
    } else {
      const double limit = std::min<double>(std::numeric_limits<T>::max(), 0x1p62);
      for (size_t i = 0; i < reals.size(); ++i)
        stored[i] = static_cast<T>(std::min(
            std::max(-limit - 1, std::round(reals[i] / double{quant.scale}) + quant.zero_point),
            limit));
    }
  });
}

template void WriteReals(const Document::Tensor&, std::span<const float>, char*);
template void WriteReals(const Document::Tensor&, std::span<const double>, char*);

}  // namespace nforge::core::evaluate
