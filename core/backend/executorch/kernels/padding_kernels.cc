// A negative amount cuts elements off, which none of ExecuTorch's pad kernels does.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/backend/executorch/kernels/kernel.h"
#include "core/base/cost_limit.h"
#include "core/graph/aten_names.h"

namespace nforge::core::cpu {
namespace {

void PadWithValue(KernelCall& call) {
  Assembler& a = call.assembler();
  Dims amounts = call.Ints("pad");
  const ValueId value = call.Has("value") ? call.Arg("value") : a.Int(0);
  ValueId x = call.In();
  for (int i = 0; i < Rank(amounts); i += 2) {
    const int axis = Rank(call.in()) - 1 - i / 2;
    const int64_t first = std::max<int64_t>(-amounts[i], 0);
    const int64_t kept = call.in()[axis] - first + std::min<int64_t>(amounts[i + 1], 0);
    if (kept <= 0) return call.Result(call.Apply("full.out", {a.Ints(call.out()), value}));
    x = a.Sliced(x, axis, first, kept);
  }
  for (int64_t& amount : amounts) amount = std::max<int64_t>(amount, 0);
  const bool only_cuts = a.TypeOf(x).shape == call.out();
  call.Result(only_cuts ? x : call.Apply("constant_pad_nd.out", {x, a.Ints(amounts), value}));
}

// Which element of an axis the padded axis has at `position`.
int64_t SourceIndex(std::string_view mode, int64_t size, int64_t before, int64_t after,
                    int64_t position) {
  const int64_t at = position - before, last = size - 1;
  if (mode == "reflect") return last - std::abs(last - std::abs(at));
  if (mode != "circular") return std::clamp<int64_t>(at, 0, last);
  // It wraps around what is left after cutting.
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t kept = std::max<int64_t>(size - first + std::min<int64_t>(after, 0), 1);
  return first + ((at - first) % kept + kept) % kept;
}

// These modes only repeat elements, so an index says it all. This gives the positions from `first`
// to `end`.
ValueId Selected(Assembler& a, ValueId x, int axis, int64_t first, int64_t end,
                 absl::FunctionRef<int64_t(int64_t)> source) {
  TensorType type = a.TypeOf(x);
  type.shape[axis] = end - first;
  CostLimit::Keep(end - first, sizeof(int64_t));
  std::vector<int64_t> indices(end - first);
  for (int64_t j = first; j < end; ++j) indices[j - first] = source(j);
  const SharedBytes bytes(
      std::string(reinterpret_cast<const char*>(indices.data()), indices.size() * sizeof(int64_t)));
  const ValueId index =
      a.NewTensor({DataType::kInt64, {end - first}}, pte::Storage::kConstant, bytes);
  return a.Call("index_select.out", {x, a.Int(axis), index}, type);
}

ValueId PadAxisWithCopies(Assembler& a, ValueId x, int axis, std::string_view mode, int64_t before,
                          int64_t after) {
  // An index takes eight bytes of flash for each element. Of a longer axis, only the padding gets
  // one.
  constexpr int64_t kMaxIndexedLength = 4096;
  TensorType type = a.TypeOf(x);
  const int64_t size = type.shape[axis], length = before + size + after;
  const auto source = [&](int64_t position) {
    return SourceIndex(mode, size, before, after, position);
  };
  const int64_t first = std::max<int64_t>(before, 0), end = length - std::max<int64_t>(after, 0);
  if (length <= kMaxIndexedLength || first >= end) return Selected(a, x, axis, 0, length, source);
  std::vector<ValueId> parts;
  if (first > 0) parts.push_back(Selected(a, x, axis, 0, first, source));
  parts.push_back(a.Sliced(x, axis, first - before, end - first));
  if (end < length) parts.push_back(Selected(a, x, axis, end, length, source));
  type.shape[axis] = length;
  return parts.size() == 1 ? parts[0] : a.Call("cat.out", {a.Tensors(parts), a.Int(axis)}, type);
}

void PadWithCopies(KernelCall& call, std::string_view mode, const Dims& amounts) {
  ValueId x = call.In();
  for (int i = 0; i < Rank(amounts); i += 2) {
    const int axis = Rank(call.in()) - 1 - i / 2;
    if (call.in()[axis] == 0) return call.Refuse("the padded axis is empty");
    x = PadAxisWithCopies(call.assembler(), x, axis, mode, amounts[i], amounts[i + 1]);
  }
  call.Result(x);
}

void Pad(KernelCall& call) {
  if (call.Text("mode") == "constant") return PadWithValue(call);
  PadWithCopies(call, call.Text("mode"), call.Ints("pad"));
}

void PadByName(KernelCall& call) {
  const std::string_view name = AtenName(call.node().op);
  const Dims amounts = call.Ints("padding");
  if (std::ranges::all_of(amounts, [](int64_t amount) { return amount >= 0; }))
    return CallDirectly(call, absl::StrCat(name, ".out"));
  PadWithCopies(call, name.starts_with("reflection") ? "reflect" : "replicate", amounts);
}

}  // namespace

std::vector<Kernel> PaddingKernels() {
  return {
      {"pad.default", "", "", Pad},
      {"constant_pad_nd.default", "", "", PadWithValue},
      {"reflection_pad1d.default reflection_pad2d.default replication_pad1d.default "
       "replication_pad2d.default",
       "", "", PadByName},
  };
}

}  // namespace nforge::core::cpu
