#include "server/workers/worker.h"

#include "absl/container/flat_hash_set.h"
#include "core/base/status_macros.h"
#include "core/driver/cache_key.h"
#include "core/driver/compiler.h"
#include "core/frontend/proto/import_graph.h"
#include "host/converter/converter.h"
#include "host/files/mapped.h"
#include "host/observer/clock.h"
#include "host/report/report_page.h"
#include "server/workers/conversion_message.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;
using neutron::worker::v1::Order;
using neutron::worker::v1::Reply;

// An idle worker holds no larger graph.
constexpr uint64_t kMaxKeptBytes = uint64_t{32} << 20;

core::FileForm FormOf(const Order& order) {
  return order.is_binary_graph() ? core::FileForm::kBinaryGraph : core::FileForm::kAny;
}

absl::Status Describe(const core::Model& model, Reply& reply, Frame& out) {
  v1::Graph origins;
  if (model.graph) {
    NFORGE_RETURN_IF_ERROR(core::CheckGraphSize(*model.graph).status());
    reply.set_graph_name(model.graph->name());
    absl::flat_hash_set<std::string_view> seen;
    for (const v1::Node& node : model.graph->nodes()) {
      if (const std::string& digest = node.constant().blob().sha256();
          node.constant().has_blob() && !model.blobs.contains(digest) && seen.insert(digest).second)
        *reply.add_blobs() = node.constant().blob();
      if (!node.has_origin()) continue;
      v1::Node& named = *origins.add_nodes();
      named.set_name(node.name());
      *named.mutable_origin() = node.origin();
    }
  }
  *reply.mutable_digests() = core::DigestModel(model);
  out.emplace_back(origins.SerializeAsString());
  return absl::OkStatus();
}

// A worker does not wait for the converter, so each step starts from the beginning.
absl::StatusOr<core::Compilation::Step> Replay(const Order::Compile& order,
                                               core::Compilation& compilation,
                                               std::span<const SharedBytes> parts,
                                               core::Pipeline& pipeline) {
  auto next = parts.begin();
  NFORGE_ASSIGN_OR_RETURN(core::Compilation::Step step, compilation.Advance({}, pipeline));
  for (const Order::Compile::Round& round : order.rounds()) {
    std::vector<core::Conversion> conversions;
    for (const auto& message : round.conversions()) {
      Read(message, conversions.emplace_back(core::Conversion{
                        .model = next[0], .log = next[1], .kernel_selection = next[2]}));
      next += 3;
    }
    // Those have been reported.
    pipeline.TakeTimes();
    NFORGE_ASSIGN_OR_RETURN(step, compilation.Advance(std::move(conversions), pipeline));
  }
  return step;
}

absl::Status Compile(const Order::Compile& order, core::Model model,
                     std::span<const SharedBytes> parts, const Worker::Pace& pace, Reply& reply,
                     Frame& out) {
  const char* const whole_file = model.file.data();
  // So soon does a compile give cores up to a newcomer. Asking takes a thousandth of that.
  constexpr auto kAskEvery = std::chrono::milliseconds(20);
  int share = order.share();
  Clock::time_point asked = Clock::now();
  const auto on_progress = [&](std::string_view text) {
    if (!pace || Clock::now() - asked < kAskEvery) return;
    share = pace(text);
    asked = Clock::now();
  };
  core::Pipeline pipeline({.clock = SecondsNow,
                           .verify = order.verify_passes(),
                           .threads = std::max(order.sample_threads(), 1),
                           .progress = on_progress,
                           .share = [&share] { return share; },
                           .page_out = host::PageOutMappedFiles});
  const SharedBytes& quantized = parts[0];
  for (int i = 0; i < order.blob_digests_size(); ++i)
    model.blobs.emplace(order.blob_digests(i), parts[1 + i]);
  const auto compilation =
      core::Compilation::Create(std::move(model), order.options(), order.converter());
  compilation->LoadQuantized(quantized);
  const absl::StatusOr<core::Compilation::Step> step =
      Replay(order, *compilation, parts.subspan(1 + order.blob_digests_size()), pipeline);
  if (const SharedBytes made = quantized.size() == 0 ? compilation->SaveQuantized() : SharedBytes();
      made.size() > 0) {
    reply.set_has_quantized(true);
    out.push_back(made);
  }
  for (const auto& [stage, pass, seconds] : pipeline.TakeTimes()) {
    Reply::PassTime& time = *reply.add_times();
    time.set_stage(stage);
    time.set_pass(pass);
    time.set_seconds(seconds);
  }
  NFORGE_RETURN_IF_ERROR(step.status());
  if (const auto* models = std::get_if<core::Compilation::ModelsToConvert>(&*step)) {
    reply.set_converts_the_file(models->front().data() == whole_file);
    if (!reply.converts_the_file()) out.insert(out.end(), models->begin(), models->end());
    return absl::OkStatus();
  }
  const CompileResult& result = std::get<CompileResult>(*step);
  reply.set_has_result(true);
  reply.set_repeatable(result.repeatable);
  out.emplace_back(result.report.SerializeAsString());
  for (const Artifact& artifact : result.artifacts) {
    reply.add_artifact_names(artifact.name);
    out.push_back(artifact.data);
  }
  return absl::OkStatus();
}

absl::Status WritePage(const Order::WritePage& order, const core::Model& model,
                       std::span<const SharedBytes> parts, Frame& out) {
  CompileResult result;
  const v1::Report& report = result.report;
  if (!result.report.ParseFromString(parts[0].view()))
    return absl::InternalError("a worker cannot parse the report");
  if (parts.size() > 1) result.artifacts.push_back({report.converted_model().tflite(), parts[1]});
  out.emplace_back(WriteReportPage(model, result, order.name(), report.cache_key().options(),
                                   report.missed_budget().message()));
  return absl::OkStatus();
}

}  // namespace

Frame Worker::Do(const Frame& in, const Pace& pace) {
  Order order;
  Reply reply;
  Frame out(1);
  const absl::Status status = [&]() -> absl::Status {
    if (!order.ParseFromString(in[0].view()))
      return absl::InternalError("a worker cannot parse its order");
    const SharedBytes& file = in[1];
    if (order.has_check_output()) {
      const Order::CheckOutput& check = order.check_output();
      core::Conversion conversion = {.model = in[2]};
      host::CheckOutput(file.view(), {.target = check.target(), .partition = check.partition()},
                        check.version(), conversion);
      Write(conversion, *reply.mutable_conversion());
      return absl::OkStatus();
    }
    absl::StatusOr<core::Model> model = core::Model{.graph = std::exchange(kept_graph_, nullptr)};
    core::ReadCost cost = {.limit = order.has_read() ? order.read().max_bytes() : UINT64_MAX};
    if (!model->graph || kept_id_ != order.file_id())
      model = core::ReadModel(file, FormOf(order), cost);
    reply.set_cost_bytes(cost.bytes);
    NFORGE_RETURN_IF_ERROR(model.status());
    if (order.has_compile())
      return Compile(order.compile(), *std::move(model), std::span(in).subspan(2), pace, reply,
                     out);
    if (order.has_write_page())
      return WritePage(order.write_page(), *model, std::span(in).subspan(2), out);
    kept_id_ = order.file_id();
    if (model->blobs.empty() && file.size() + cost.bytes <= kMaxKeptBytes)
      kept_graph_ = model->graph;
    return Describe(*model, reply, out);
  }();
  reply.set_code(static_cast<int>(status.code()));
  reply.set_error(status.message());
  out[0] = SharedBytes(reply.SerializeAsString());
  return out;
}

}  // namespace nforge::server
