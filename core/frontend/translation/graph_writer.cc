#include "core/frontend/translation/graph_writer.h"

#include <cmath>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/cost_limit.h"
#include "core/base/sha256.h"
#include "core/base/text.h"
#include "core/graph/aten_names.h"
#include "core/graph/limits.h"

namespace nforge::core {
namespace {

namespace v1 = neutron::v1;

std::string NodeName(NodeId id) { return absl::StrCat("n", id); }

void CheckParameters(float scale, int32_t zero_point, DataType type) {
  Require(IsInteger(type) && type != DataType::kInt64, "it quantizes to ", Name(type));
  Require(std::isnormal(scale) && scale > 0, "it has the scale ", scale);
  Require(zero_point >= MinValue(type) && zero_point <= MaxValue(type), "it has the zero point ",
          zero_point, " for ", Name(type));
}

// Gives a name that is taken a number.
class UniqueNames {
 public:
  std::string Take(const std::string& name) {
    std::string unique = name;
    while (!uses_.try_emplace(unique, 1).second) unique = absl::StrCat(name, "_", ++uses_[name]);
    return unique;
  }

 private:
  absl::flat_hash_map<std::string, int> uses_;
};

}  // namespace

void GraphWriter::Begin(std::string_view name, std::string_view op, int position,
                        bool is_verbatim) {
  source_ = {AsUtf8((name.empty() ? op : name).substr(0, kMaxNameBytes / 4)),
             AsUtf8(op.substr(0, 100)), position, kNoNode, is_verbatim};
}

Ref GraphWriter::Name(Ref x, std::string_view name) {
  if (!name.empty() && !facts_[x.id].computes)
    result_.sources[x.id].name = AsUtf8(name.substr(0, kMaxNameBytes / 4));
  return x;
}

void GraphWriter::Warn(std::string_view code, std::string message) {
  if (std::ranges::count(result_.warnings, code, &v1::Warning::code) > 0) return;
  v1::Warning& warning = result_.warnings.emplace_back();
  warning.set_code(code);
  warning.set_message(std::move(message));
}

v1::Node& GraphWriter::AddNode(std::span<const TensorType> results) {
  for (const TensorType& result : results) {
    Require(Rank(result.shape) <= kMaxGraphRank, "a tensor has ", Rank(result.shape), " axes");
    Shape nonempty = result.shape;
    for (int64_t& size : nonempty) size = size < 0 ? INT64_MAX : std::max<int64_t>(size, 1);
    if (NumElements(nonempty) > INT32_MAX)
      Refuse("a tensor has the shape ", ToString(result.shape),
             ", and the limit is 2^31 - 1 elements");
  }
  CostLimit::Keep(1024 + 2 * std::ssize(source_.name) + 128 * std::ssize(results));
  v1::Node& node = *result_.graph.add_nodes();
  node.set_name(NodeName(static_cast<NodeId>(facts_.size())));
  for (const TensorType& result : results) {
    v1::TensorType& type = *node.add_results();
    type.set_data_type(static_cast<v1::DataType>(result.type));
    type.mutable_shape()->Add(result.shape.begin(), result.shape.end());
    for (const int64_t axis : result.dim_order) type.add_dim_order(static_cast<int32_t>(axis));
  }
  facts_.push_back({results.front()});
  result_.sources.push_back(source_);
  return node;
}

Ref GraphWriter::Input(DataType type, const Shape& shape, const Permutation& dim_order) {
  AddNode(std::array{TensorType{type, shape, dim_order}}).mutable_input();
  facts_.back().is_static = false;
  return Last();
}

Ref GraphWriter::AddData(DataType type, const Shape& shape, std::string_view bytes) {
  CostLimit::Keep(std::ssize(bytes));
  AddNode(std::array{TensorType{type, shape}}).mutable_constant()->set_data(bytes);
  return Last();
}

Ref GraphWriter::AddStored(const ir::Constant& constant) {
  // Below this, a copy costs less than the nodes that would spare it.
  constexpr int64_t kLeastBlobBytes = 64 << 10;
  const DataType type = constant.type();
  // A file need not align its values, and the evaluator does.
  if (data_ == kInGraph || constant.bytes() < kLeastBlobBytes ||
      reinterpret_cast<uintptr_t>(std::get<const void*>(constant.ViewKey())) % ByteSize(type) != 0)
    return AddData(type, constant.shape(), constant.RowMajor().view());
  const Permutation order = constant.StoredOrder();
  // The quantizer would copy floats for each of their readers.
  if (const ir::Constant stored = constant.Transposed(order);
      !IsFloat(type) && !constant.IsRowMajor() && stored.IsRowMajor())
    return AddCall("aten.permute_copy.default",
                   {{"self", AddStored(stored)}, {"dims", Inverse(order)}},
                   std::array{TensorType{type, constant.shape()}});
  if (!constant.IsRowMajor()) CostLimit::Keep(constant.bytes());
  v1::Blob& blob =
      *AddNode(std::array{TensorType{type, constant.shape()}}).mutable_constant()->mutable_blob();
  blob.set_sha256(Sha256(absl::StrCat(result_.blobs.size())));
  blob.set_size(constant.bytes());
  result_.blobs.emplace(blob.sha256(), constant.RowMajor());
  return Last();
}

Ref GraphWriter::Constant(const ir::Constant& constant) {
  const DataType type = constant.type();
  // Weights that many layers share are written once. The copy keeps their address from being
  // reused.
  constexpr int64_t kLeastSharedBytes = 1024;
  Ref stored;
  if (constant.bytes() < kLeastSharedBytes) {
    stored = AddStored(constant);
  } else {
    const auto [entry, is_new] = constants_.try_emplace(constant.ViewKey(), constant, Ref());
    stored = is_new ? entry->second.second = AddStored(constant) : entry->second.second;
  }
  const ir::ChannelQuant* quant = constant.quantization();
  if (quant == nullptr) return stored;
  if (constant.channel_axis() < 0)
    return Dequantize(stored, {type, quant->scales[0], quant->zero_points[0]});
  for (size_t i = 0; i < quant->scales.size(); ++i)
    CheckParameters(quant->scales[i], quant->zero_points[i], type);
  const Shape channels = {std::ssize(quant->scales)};
  const std::vector<int64_t> wide(quant->zero_points.begin(), quant->zero_points.end());
  const Ref scales =
      Constant(ir::Constant::FromValues<float>(DataType::kFloat32, channels, quant->scales));
  const Ref zero_points =
      Constant(ir::Constant::FromValues<int64_t>(DataType::kInt64, channels, wide));
  return AddCall("quantized_decomposed.dequantize_per_channel.default",
                 {{"input", stored},
                  {"scales", scales},
                  {"zero_points", zero_points},
                  {"axis", int64_t{constant.channel_axis()}},
                  {"quant_min", MinValue(type)},
                  {"quant_max", MaxValue(type)},
                  {"dtype", type}},
                 std::array{TensorType{DataType::kFloat32, constant.shape()}});
}

Ref GraphWriter::State(const ir::Constant& first_value) {
  const Ref state = AddData(first_value.type(), first_value.shape(), first_value.RowMajor().view());
  facts_.back().is_static = false;
  return state;
}

void GraphWriter::UpdateState(Ref state, Ref value) {
  v1::StateUpdate& update = *result_.graph.add_state_updates();
  update.set_state(NodeName(state.id));
  update.set_value(NodeName(value.id));
  state_.insert(state_.end(), {state, value});
}

void GraphWriter::AddOperand(Ref x, v1::Value& value) {
  if (!x) return;
  CostLimit::Keep(128);
  value.set_node(NodeName(x.id));
  facts_.back().operands.push_back(x.id);
  facts_.back().is_static &= facts_[x.id].is_static;
}

Ref GraphWriter::AddCall(std::string_view op, Arguments arguments,
                         std::span<const TensorType> results) {
  v1::Node& node = AddNode(results);
  node.set_keep_float(keeps_float_);
  v1::Call& call = *node.mutable_call();
  call.set_op(op);
  for (const Argument& given : arguments) {
    v1::Argument& argument = *call.add_arguments();
    argument.set_name(given.name);
    v1::Value& value = *argument.mutable_value();
    std::visit(
        absl::Overload{[&](Ref x) { AddOperand(x, value); },
                       [&](int64_t number) { value.set_integer(number); },
                       [&](double number) { value.set_real(number); },
                       [&](bool flag) { value.set_boolean(flag); },
                       [&](std::string_view text) { value.set_text(text); },
                       [&](DataType type) { value.set_data_type(static_cast<v1::DataType>(type)); },
                       [&](const Dims& numbers) {
                         v1::ValueList& list = *value.mutable_list();
                         for (const int64_t number : numbers) list.add_items()->set_integer(number);
                       },
                       [&](const std::vector<Ref>& operands) {
                         v1::ValueList& list = *value.mutable_list();
                         for (const Ref x : operands) AddOperand(x, *list.add_items());
                       }},
        given.value);
  }
  return Last();
}

Ref GraphWriter::Call(std::string_view op, Arguments arguments, DataType type, const Shape& shape) {
  AddCall(op, arguments, std::array{TensorType{type, shape}});
  facts_.back().computes = true;
  return Last();
}

Ref GraphWriter::Move(std::string_view op, Ref x, Arguments arguments, const Shape& shape) {
  const Ref result = Call(op, arguments, type(x), shape);
  set_grid(result, grid(x));
  facts_.back().range = range(x);
  return result;
}

std::vector<Ref> GraphWriter::Tuple(std::string_view op, Arguments arguments,
                                    std::span<const TensorType> results) {
  const Ref tuple = AddCall(op, arguments, results);
  facts_.back().computes = true;
  return PickAll(tuple, results);
}

void GraphWriter::CopyValue(const Value& given, absl::FunctionRef<Ref(NodeId)> operand_of,
                            v1::Value& value) {
  if (given.kind == Value::kNode) AddOperand(operand_of(given.node()), value);
  if (given.kind == Value::kInteger) value.set_integer(given.integer);
  if (given.kind == Value::kReal) value.set_real(given.real);
  if (given.kind == Value::kBoolean) value.set_boolean(given.integer != 0);
  if (given.kind == Value::kText) value.set_text(given.text);
  if (given.kind == Value::kDataType) value.set_data_type(static_cast<v1::DataType>(given.integer));
  if (given.kind == Value::kList) value.mutable_list();
  for (const Value& item : given.items)
    CopyValue(item, operand_of, *value.mutable_list()->add_items());
}

std::vector<Ref> GraphWriter::Copy(const Node& call, absl::FunctionRef<Ref(NodeId)> operand_of,
                                   std::span<const TensorType> results) {
  // Its operand may have other readers here.
  const Ref copy = AddCall(
      IsAtenInPlace(call.op) ? absl::StrReplaceAll(call.op, {{"_.", "."}}) : std::string(call.op),
      {}, results);
  facts_.back().computes = true;
  for (const core::Argument& given : call.arguments) {
    v1::Argument& argument = *result_.graph.mutable_nodes(copy.id)->mutable_call()->add_arguments();
    argument.set_name(given.name);
    CopyValue(given.value, operand_of, *argument.mutable_value());
  }
  return results.size() == 1 ? std::vector{copy} : PickAll(copy, results);
}

std::vector<Ref> GraphWriter::PickAll(Ref tuple, std::span<const TensorType> results) {
  std::vector<Ref> items;
  items.reserve(results.size());
  for (int64_t i = 0; i < std::ssize(results); ++i)
    items.push_back(AddCall("getitem", {{"self", tuple}, {"index", i}}, results.subspan(i, 1)));
  return items;
}

Ref GraphWriter::Convert(std::string_view op, Ref x, const Affine& parameters, DataType result) {
  const auto [stored, scale, zero_point] = parameters;
  CheckParameters(scale, zero_point, stored);
  return AddCall(op,
                 {{"input", x},
                  {"scale", double{scale}},
                  {"zero_point", int64_t{zero_point}},
                  {"quant_min", MinValue(stored)},
                  {"quant_max", MaxValue(stored)},
                  {"dtype", stored}},
                 std::array{TensorType{result, shape(x), facts_[x.id].type.dim_order}});
}

Ref GraphWriter::Quantize(Ref x, const Affine& parameters) {
  Require(IsFloat(type(x)), "it quantizes ", nforge::Name(type(x)));
  return Convert("quantized_decomposed.quantize_per_tensor.default", x, parameters,
                 parameters.type);
}

Ref GraphWriter::Dequantize(Ref x, const Affine& parameters) {
  Require(type(x) == parameters.type, "it reads ", nforge::Name(type(x)), " as ",
          nforge::Name(parameters.type));
  const std::tuple key(x.id, parameters.scale, parameters.zero_point);
  if (const auto found = dequantized_.find(key); found != dequantized_.end()) return found->second;
  const Ref real = Convert("quantized_decomposed.dequantize_per_tensor.default", x, parameters,
                           DataType::kFloat32);
  facts_.back().is_dequantize = true;
  set_grid(real, parameters);
  // Later operators share it.
  result_.sources.back().position = -1;
  result_.sources.back().name = result_.sources[x.id].name + "_dequantized";
  return dequantized_[key] = real;
}

std::vector<bool> GraphWriter::FindNeeded(std::span<const Ref> outputs,
                                          std::span<const Ref> kept) const {
  std::vector<bool> needed(facts_.size());
  for (const std::span<const Ref> roots : {outputs, kept, std::span<const Ref>(state_)}) {
    for (const Ref root : roots) needed[root.id] = true;
  }
  for (NodeId id = Last().id; id >= 0; --id) {
    if (result_.graph.nodes(id).has_input()) needed[id] = true;
    if (!needed[id]) continue;
    for (const NodeId operand : facts_[id].operands) needed[operand] = true;
  }
  return needed;
}

Translation GraphWriter::Finish(std::span<const Ref> outputs, std::span<const Ref> kept,
                                std::span<Ref> ids) && {
  for (const Ref output : outputs) result_.graph.add_outputs(NodeName(output.id));
  const std::vector<bool> needed = FindNeeded(outputs, kept);
  std::vector<NodeId> new_id(facts_.size(), kNoNode);
  std::vector<Translation::Source> sources;
  // Each operator's name and its leader so far, by its position.
  absl::flat_hash_map<int, std::pair<std::string, NodeId>> operators;
  UniqueNames tensor_names, operator_names;
  for (NodeId id = 0; id < std::ssize(facts_); ++id) {
    if (!needed[id]) continue;
    new_id[id] = static_cast<NodeId>(sources.size());
    result_.graph.mutable_nodes()->SwapElements(new_id[id], id);
    Translation::Source& source = sources.emplace_back(std::move(result_.sources[id]));
    if (!facts_[id].computes) {
      source.name = tensor_names.Take(source.name);
      continue;
    }
    const auto [entry, is_new] = operators.try_emplace(source.position, "", kNoNode);
    if (is_new) entry->second.first = operator_names.Take(source.name);
    source.name = entry->second.first;
    if (!facts_[id].is_static) entry->second.second = new_id[id];
  }
  for (Translation::Source& source : sources) {
    if (const auto found = operators.find(source.position);
        source.position >= 0 && found != operators.end())
      source.leader = found->second.second;
  }
  const int count = static_cast<int>(sources.size());
  result_.graph.mutable_nodes()->DeleteSubrange(count, result_.graph.nodes_size() - count);
  result_.sources = std::move(sources);
  for (Ref& x : ids) x = x ? Ref{new_id[x.id]} : x;
  return std::move(result_);
}

}  // namespace nforge::core
