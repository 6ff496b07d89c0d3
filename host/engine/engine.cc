#include "host/engine/engine.h"

#include <utility>

#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/driver/cache_key.h"
#include "core/driver/compiler.h"
#include "core/driver/options.h"
#include "core/driver/version.h"
#include "core/graph/limits.h"
#include "core/target/target.h"
#include "host/converter/choose_converter.h"
#include "host/converter/installations.h"

namespace nforge::host {
namespace {

namespace v1 = neutron::v1;

constexpr uint32_t kMaxLingerSeconds = 600;

CacheName ResultName(std::string_view tenant, std::string_view key) {
  return {"result", tenant, key};
}

// By the QuantizationKey.
CacheName QuantizedName(std::string_view tenant, std::string_view key) {
  return {"quantized", tenant, key};
}

ConverterSettings SettingsFor(const Converter& converter, const v1::CacheKey& key) {
  // Only a graph has a digest of its weights.
  ConverterSettings settings = {key.options().target(), WantedFeatures(key.options().converter()),
                                !core::IsWholeModel(key.options(), key.weights().empty())};
  // As a setting it is in the conversion's key, so the old flow's conversions are not found.
  if (converter.Has("new_flow")) settings.features.emplace_back("new_flow");
  return settings;
}

// The serialized Report, then each artifact's name and data.
Record ToRecord(const CompileResult& result) {
  Record record = {SharedBytes(result.report.SerializeAsString())};
  for (const Artifact& artifact : result.artifacts)
    record.insert(record.end(), {SharedBytes(artifact.name), artifact.data});
  return record;
}

bool IsResult(const Record& record) { return record.size() % 2 == 1; }

std::vector<Artifact> ArtifactsOf(const Record& record) {
  std::vector<Artifact> artifacts;
  for (size_t i = 1; i < record.size(); i += 2)
    artifacts.push_back({std::string(record[i].view()), record[i + 1]});
  return artifacts;
}

std::optional<CompileResult> FromRecord(const std::optional<Record>& record) {
  CompileResult result;
  if (!record || !IsResult(*record) || !result.report.ParseFromString(record->front().view()))
    return std::nullopt;
  result.artifacts = ArtifactsOf(*record);
  return result;
}

}  // namespace

// A stage's passes come one after the other.
void ReportTimes(std::span<const core::PassTime> times, Observer& observer) {
  double in_stage = 0;
  for (size_t i = 0; i < times.size(); ++i) {
    observer.OnPass(times[i].pass, times[i].seconds);
    in_stage += times[i].seconds;
    if (i + 1 == times.size() || times[i + 1].stage != times[i].stage)
      observer.OnStage(times[i].stage, std::exchange(in_stage, 0));
  }
}

class Engine::CompileTask final : public Task {
 public:
  CompileTask(const Engine& engine, Request request)
      : engine_(engine), request_(std::move(request)) {}

  absl::StatusOr<std::optional<CompileResult>> Run(
      const std::function<absl::Status()>& check) override {
    if (std::exchange(has_started_, true)) {
      NFORGE_ASSIGN_OR_RETURN(rounds_.emplace_back(), std::exchange(batch_, {}).Results());
    } else if (request_.job.cache() == v1::CACHE_POLICY_UNSPECIFIED) {
      if (auto cached = engine_.Lookup(request_.tenant, request_.key.digest())) return cached;
      FindQuantized();
    }
    NFORGE_ASSIGN_OR_RETURN(core::Compilation::Step step, Advance(check));
    if (auto* result = std::get_if<CompileResult>(&step)) {
      const Clock::time_point start = Clock::now();
      CompileResult stored = Store(std::move(*result));
      engine_.observer_.OnStage("cache", Seconds(Clock::now() - start));
      return stored;
    }
    const auto& models = std::get<core::Compilation::ModelsToConvert>(step);
    if (request_.converter == nullptr || models.empty())
      return absl::InternalError("a compile waits for nothing");
    batch_ =
        engine_.pool_->Convert({request_.converter, SettingsFor(*request_.converter, request_.key),
                                request_.tenant, request_.job},
                               models);
    return std::nullopt;
  }

  void WhenReady(std::function<void()> ready) override { batch_.WhenDone(std::move(ready)); }
  void Raise(int priority) override { batch_.Raise(priority); }

 private:
  void FindQuantized() {
    if (!request_.options.has_calibration()) return;
    const std::optional<Record> record =
        engine_.cache_->Get(QuantizedName(request_.tenant, core::QuantizationKey(request_.key)));
    if (record && record->size() == 1) request_.quantized = record->front();
  }

  // A quantized model is kept also if the compile then misses a budget, since another is tried
  // next.
  absl::StatusOr<core::Compilation::Step> Advance(const std::function<absl::Status()>& check) {
    const bool stores =
        request_.quantized.size() == 0 && request_.job.cache() != v1::CACHE_POLICY_SKIP;
    absl::StatusOr<core::Compilation::Step> step =
        engine_.isolation_ != nullptr ? engine_.isolation_->Advance(request_, rounds_, check)
                                      : AdvanceHere(check);
    if (stores && compilation_) request_.quantized = compilation_->SaveQuantized();
    if (stores && request_.quantized.size() > 0)
      engine_.cache_->Put(QuantizedName(request_.tenant, core::QuantizationKey(request_.key)),
                          {request_.quantized});
    return step;
  }

  absl::StatusOr<core::Compilation::Step> AdvanceHere(const std::function<absl::Status()>& check) {
    if (!compilation_) {
      compilation_ = core::Compilation::Create(
          std::move(request_.model), request_.options,
          request_.converter != nullptr ? request_.converter->info : v1::ConverterInfo());
      compilation_->LoadQuantized(request_.quantized);
    }
    core::Pipeline pipeline({.check = check,
                             .clock = SecondsNow,
                             .dump = engine_.dump_pass_,
                             .verify = engine_.verify_passes_,
                             .threads = engine_.sample_threads_,
                             .progress = request_.on_progress});
    absl::StatusOr<core::Compilation::Step> step = compilation_->Advance(
        rounds_.empty() ? std::vector<core::Conversion>() : rounds_.back(), pipeline);
    ReportTimes(pipeline.TakeTimes(), engine_.observer_);
    return step;
  }

  CompileResult Store(CompileResult result) {
    compilation_.reset();
    engine_.observer_.OnCompilation();
    *result.report.mutable_cache_key() = request_.key;
    if (request_.job.cache() == v1::CACHE_POLICY_SKIP || !result.repeatable) return result;
    // The cache's own parts keep the entry from being evicted while it is sent.
    const Record stored =
        engine_.cache_->Put(ResultName(request_.tenant, request_.key.digest()), ToRecord(result));
    for (size_t i = 0; i < result.artifacts.size(); ++i)
      result.artifacts[i].data = stored[2 * i + 2];
    return result;
  }

  const Engine& engine_;
  Request request_;
  bool has_started_ = false;
  std::vector<std::vector<core::Conversion>> rounds_;
  std::unique_ptr<core::Compilation> compilation_;
  ConverterPool::Batch batch_;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineSettings& settings,
                                                       Observer& observer) {
  std::unique_ptr<Engine> engine(new Engine(observer));
  engine->needs_key_ = !settings.cache.folder.empty() || settings.cache.memory_bytes > 0 ||
                       settings.cache.shared != nullptr || !settings.converters.empty();
  engine->isolation_ = settings.isolation;
  engine->verify_passes_ = settings.verify_passes;
  engine->sample_threads_ = settings.sample_threads;
  engine->dump_pass_ = settings.dump_pass;
  NFORGE_ASSIGN_OR_RETURN(engine->cache_, Cache::Open(settings.cache, observer));
  NFORGE_ASSIGN_OR_RETURN(engine->converters_,
                          ProbeConverters(settings.converters, settings.converter_limits));
  for (const Converter& converter : engine->converters_) {
    if (settings.isolation != nullptr)
      NFORGE_RETURN_IF_ERROR(
          CheckConfined(converter, *settings.isolation, settings.converter_limits));
  }
  if (!engine->converters_.empty())
    engine->pool_ =
        std::make_unique<ConverterPool>(settings.converter_jobs, settings.converter_limits,
                                        settings.isolation, *engine->cache_, observer);
  return engine;
}

absl::StatusOr<Request> Engine::Check(std::string tenant, bool is_file,
                                      const v1::CompileOptions& options,
                                      const v1::JobOptions& job) const {
  if (!job.unknown_fields().empty() || !v1::CachePolicy_IsValid(job.cache()))
    return absl::InvalidArgumentError(
        "the request has a job option that this version does not know");
  if (job.priority() < -kMaxPriority || job.priority() > kMaxPriority ||
      job.linger_seconds() > kMaxLingerSeconds)
    return absl::InvalidArgumentError(
        "the priority must be from -100 to 100, and linger_seconds at most 600");
  Request request = {.tenant = std::move(tenant), .job = job};
  NFORGE_ASSIGN_OR_RETURN(request.options, core::NormalizeOptions(options, is_file));
  NFORGE_ASSIGN_OR_RETURN(request.converter, ChooseConverter(converters_, request.options));
  return request;
}

void Engine::SetKey(Request& request, v1::CacheKey digests) {
  request.key = std::move(digests);
  core::CompleteCacheKey(request.options,
                         request.converter != nullptr ? &request.converter->info : nullptr,
                         request.key);
}

std::optional<CompileResult> Engine::Lookup(const Request& request) const {
  if (request.job.cache() != v1::CACHE_POLICY_UNSPECIFIED) return std::nullopt;
  std::optional<CompileResult> result = Lookup(request.tenant, request.key.digest());
  if (!result) observer_.OnCacheMiss();
  return result;
}

std::optional<CompileResult> Engine::Lookup(std::string_view tenant, std::string_view key) const {
  std::optional<CompileResult> result = FromRecord(cache_->Get(ResultName(tenant, key)));
  if (!result) return std::nullopt;
  result->cache_hit = true;
  observer_.OnCacheHit();
  return result;
}

std::optional<std::vector<Artifact>> Engine::LookupArtifacts(
    std::string_view tenant, std::string_view key, Reach reach,
    absl::FunctionRef<bool(std::string_view)> take_report) const {
  const std::optional<Record> record = cache_->Get(ResultName(tenant, key), reach);
  if (!record || !IsResult(*record) || !take_report(record->front().view())) return std::nullopt;
  observer_.OnCacheHit();
  return ArtifactsOf(*record);
}

std::unique_ptr<Task> Engine::Start(Request request) const {
  return std::make_unique<CompileTask>(*this, std::move(request));
}

std::optional<SharedBytes> Engine::KeepJobResult(std::string_view tenant, std::string_view id,
                                                 const CompileResult& result) const {
  bool kept = false;
  const Record record = cache_->Put({"job", tenant, id}, ToRecord(result), &kept);
  return kept ? std::nullopt : std::optional(record.front());
}

std::optional<CompileResult> Engine::FindJobResult(std::string_view tenant,
                                                   std::string_view id) const {
  return FromRecord(cache_->Get({"job", tenant, id}));
}

absl::StatusOr<bool> Engine::Evict(std::string_view tenant, std::string_view key) const {
  // The conversions go too, or the next compile would find the same microcode. They go first,
  // because only the result names them.
  if (const std::optional<CompileResult> result =
          FromRecord(cache_->Get(ResultName(tenant, key)))) {
    NFORGE_RETURN_IF_ERROR(EvictConversions(tenant, *result));
    if (const v1::CacheKey& own = result->report.cache_key(); own.options().has_calibration())
      NFORGE_RETURN_IF_ERROR(
          cache_->Remove(QuantizedName(tenant, core::QuantizationKey(own))).status());
  }
  return cache_->Remove(ResultName(tenant, key));
}

absl::Status Engine::EvictConversions(std::string_view tenant, const CompileResult& result) const {
  const v1::CacheKey& key = result.report.cache_key();
  const auto& of_whole_models = result.report.converted_model().input_digests();
  std::vector<std::string> digests(of_whole_models.begin(), of_whole_models.end());
  // Earlier releases did not list them, and converted only the file itself.
  if (result.report.has_converted_model() && digests.empty()) digests.push_back(key.graph());
  for (const v1::Partition& partition : result.report.partitions()) {
    const auto model = std::ranges::find(result.artifacts, partition.litert(), &Artifact::name);
    if (model != result.artifacts.end()) digests.push_back(HexSha256(model->data.view()));
  }
  for (const Converter& converter : converters_) {
    if (converter.info.version() != result.report.converter_version()) continue;
    for (const std::string& digest : digests)
      NFORGE_RETURN_IF_ERROR(
          pool_->Evict({&converter, SettingsFor(converter, key), std::string(tenant)}, digest)
              .status());
  }
  return absl::OkStatus();
}

v1::GetCapabilitiesResponse Engine::Capabilities() const {
  v1::GetCapabilitiesResponse capabilities;
  capabilities.set_version(FullVersion());
  for (const core::Target* target : core::Targets()) capabilities.add_targets(target->name);
  for (const Converter& converter : converters_) *capabilities.add_converters() = converter.info;
  v1::Limits& limits = *capabilities.mutable_limits();
  limits.set_file_bytes(core::kMaxGraphFileBytes);
  limits.set_weight_bytes(core::kMaxWeightBytes);
  limits.set_sample_bytes(core::kMaxSampleBytes);
  limits.set_nodes(core::kMaxNodes);
  limits.set_list_depth(core::kMaxListDepth);
  return capabilities;
}

}  // namespace nforge::host
