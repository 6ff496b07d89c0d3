#include "server/workers/workers.h"

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/cache_key.h"
#include "host/engine/engine.h"
#include "server/sandbox/sandbox.h"
#include "server/workers/conversion_message.h"
#include "server/workers/worker.h"

namespace nforge::server {
namespace {

using neutron::worker::v1::Order;
using neutron::worker::v1::Reply;

// Parsing this much takes less time than asking another process, and a few megabytes at most.
constexpr size_t kMaxBytesReadHere = size_t{64} << 10;

Order OrderFor(const host::ModelFile& file) {
  Order order;
  order.set_file_id(file.id);
  order.set_is_binary_graph(file.form == core::FileForm::kBinaryGraph);
  return order;
}

std::string SubjectOf(const host::Request& request) {
  return absl::StrCat("tenant ", request.tenant, ", key ", request.key.digest());
}

absl::Status Malformed() { return absl::InternalError("a worker's reply is malformed"); }

// Takes the first part off the frame.
absl::StatusOr<Reply> TakeReply(absl::StatusOr<Frame>& frame) {
  NFORGE_RETURN_IF_ERROR(frame.status());
  Reply reply;
  if (!reply.ParseFromString(frame->front().view())) return Malformed();
  frame->erase(frame->begin());
  return reply;
}

absl::Status StatusOf(const Reply& reply) {
  return {static_cast<absl::StatusCode>(reply.code()), reply.error()};
}

Frame CompileOrder(const host::Request& request,
                   std::span<const std::vector<core::Conversion>> rounds,
                   const core::PassHooks& hooks) {
  Order order = OrderFor(request.file);
  Order::Compile& compile = *order.mutable_compile();
  *compile.mutable_options() = request.options;
  if (request.converter != nullptr) *compile.mutable_converter() = request.converter->info;
  compile.set_verify_passes(hooks.verify);
  compile.set_sample_threads(hooks.threads);
  compile.set_share(hooks.share());
  Frame frame = {{}, request.file.bytes, request.quantized};
  for (const auto& [digest, bytes] : request.model.blobs) {
    compile.add_blob_digests(digest);
    frame.push_back(bytes);
  }
  for (const std::vector<core::Conversion>& conversions : rounds) {
    Order::Compile::Round& round = *compile.add_rounds();
    for (const core::Conversion& conversion : conversions) {
      Write(conversion, *round.add_conversions());
      frame.insert(frame.end(), {conversion.model, conversion.log, conversion.kernel_selection});
    }
  }
  frame[0] = SharedBytes(order.SerializeAsString());
  return frame;
}

absl::StatusOr<CompileResult> ResultOf(const Reply& reply, const Frame& parts) {
  CompileResult result = {.repeatable = reply.repeatable()};
  if (std::ssize(parts) != reply.artifact_names_size() + 1 ||
      !result.report.ParseFromString(parts[0].view()))
    return Malformed();
  for (int i = 0; i < reply.artifact_names_size(); ++i)
    result.artifacts.push_back({reply.artifact_names(i), parts[i + 1]});
  return result;
}

}  // namespace

absl::StatusOr<ModelFacts> Workers::Read(const std::string& tenant, host::ModelFile& file,
                                         core::ReadCost& cost, const Channel::Check& check) {
  file.id = ++files_;
  Order order = OrderFor(file);
  order.mutable_read()->set_max_bytes(cost.limit);
  const Frame frame = {SharedBytes(order.SerializeAsString()), file.bytes};
  const std::string_view bytes = file.bytes.view();
  const bool is_any = file.form == core::FileForm::kAny;
  const bool is_small =
      bytes.size() <= kMaxBytesReadHere && (!is_any || core::IsPlainToRead(bytes));

  if (is_any && core::StaysFile(bytes) && !file.sha256.empty())
    return ModelFacts{core::DigestsOfFile(file.sha256)};

  absl::StatusOr<Frame> parts;
  if (is_small || (is_any && core::StaysFile(bytes))) {
    parts = Worker().Do(frame);
  } else {
    const auto key = [&] { return absl::StrCat(Sha256(bytes), tenant); };
    if (!quarantine_.empty()) NFORGE_RETURN_IF_ERROR(quarantine_.Check(key()));
    Workplace::Outcome outcome =
        workplace_.Do(frame, {tenant, absl::StrCat("tenant ", tenant, ", reading a model"), check});
    if (outcome.is_harmful) quarantine_.Add(key(), outcome.reply.status());
    parts = std::move(outcome.reply);
  }
  NFORGE_ASSIGN_OR_RETURN(const Reply reply, TakeReply(parts));
  cost.bytes = std::min(reply.cost_bytes(), uint64_t{1} << 60);
  NFORGE_RETURN_IF_ERROR(StatusOf(reply));
  if (parts->size() != 1) return Malformed();
  return ModelFacts{reply.digests(),
                    AsUtf8(reply.graph_name()),
                    {reply.blobs().begin(), reply.blobs().end()},
                    parts->front()};
}

absl::StatusOr<SharedBytes> Workers::WritePage(std::string_view tenant, host::ModelFile file,
                                               std::string_view name, const CompileResult& result,
                                               const Channel::Check& check) {
  if (file.id == 0) file.id = ++files_;
  Order order = OrderFor(file);
  order.mutable_write_page()->set_name(name);
  Frame frame = {SharedBytes(order.SerializeAsString()), file.bytes,
                 SharedBytes(result.report.SerializeAsString())};
  for (const Artifact& artifact : result.artifacts) {
    if (artifact.name == result.report.converted_model().tflite()) frame.push_back(artifact.data);
  }
  const std::string subject =
      absl::StrCat("tenant ", tenant, ", the page of key ", result.report.cache_key().digest());
  NFORGE_RETURN_IF_ERROR(quarantine_.Check(subject));
  auto [parts, is_harmful] = workplace_.Do(frame, {tenant, subject, check});
  if (is_harmful) quarantine_.Add(subject, parts.status());
  NFORGE_ASSIGN_OR_RETURN(const Reply reply, TakeReply(parts));
  NFORGE_RETURN_IF_ERROR(StatusOf(reply));
  if (parts->size() != 1) return Malformed();
  return parts->front();
}

absl::Status Workers::Admit(const host::Request& request) {
  return quarantine_.empty() ? absl::OkStatus() : quarantine_.Check(SubjectOf(request));
}

absl::StatusOr<core::Compilation::Step> Workers::Advance(
    host::Request& request, std::span<const std::vector<core::Conversion>> rounds,
    const core::PassHooks& hooks) {
  // It may have been in the queue when its twin failed.
  NFORGE_RETURN_IF_ERROR(Admit(request));
  const auto pace = [&hooks](std::string_view progress) {
    if (hooks.progress) hooks.progress(progress);
    return hooks.share();
  };
  auto [parts, is_harmful] = workplace_.Do(CompileOrder(request, rounds, hooks),
                                           {request.tenant, SubjectOf(request), hooks.check, pace});
  if (is_harmful) quarantine_.Add(SubjectOf(request), parts.status());
  NFORGE_ASSIGN_OR_RETURN(const Reply reply, TakeReply(parts));
  if (reply.has_quantized() && !parts->empty()) {
    request.quantized = parts->front();
    parts->erase(parts->begin());
  }
  std::vector<core::PassTime> times;
  for (const Reply::PassTime& time : reply.times())
    times.push_back({time.stage(), time.pass(), time.seconds()});
  host::ReportTimes(times, observer_);
  NFORGE_RETURN_IF_ERROR(StatusOf(reply));
  if (reply.converts_the_file()) return Frame{request.file.bytes};
  if (!reply.has_result()) return *std::move(parts);
  NFORGE_ASSIGN_OR_RETURN(CompileResult result, ResultOf(reply, *parts));
  return result;
}

host::ProcessLimits Workers::Confined(const host::Converter& converter,
                                      host::ProcessLimits limits) const {
  if (sandbox_.confines())
    limits.confine = [this, &converter](const std::filesystem::path& workspace) {
      return sandbox_.For(converter, workspace);
    };
  return limits;
}

absl::Status Workers::CheckOutput(const SharedBytes& model, const host::ConverterSettings& settings,
                                  const std::string& version, core::Conversion& conversion,
                                  const Channel::Check& check) {
  Order order;
  Order::CheckOutput& wanted = *order.mutable_check_output();
  wanted.set_target(settings.target);
  wanted.set_partition(settings.partition);
  wanted.set_version(version);
  absl::StatusOr<Frame> parts =
      workplace_
          .Do({SharedBytes(order.SerializeAsString()), model, conversion.model},
              {"", "checking a converter's output", check})
          .reply;
  NFORGE_ASSIGN_OR_RETURN(const Reply reply, TakeReply(parts));
  server::Read(reply.conversion(), conversion);
  return StatusOf(reply);
}

}  // namespace nforge::server
