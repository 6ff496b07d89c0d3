#include "host/engine/engine.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/driver/cache_key.h"
#include "core/driver/compiler.h"
#include "core/driver/options.h"
#include "core/driver/version.h"
#include "core/graph/limits.h"
#include "core/target/target.h"
#include "host/converter/choose_converter.h"
#include "host/converter/installations.h"
#include "host/files/mapped.h"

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

  absl::StatusOr<std::optional<CompileResult>> Run(const std::function<absl::Status()>& check,
                                                   const Progress& progress) override {
    // Held until the result is stored too, since that is what most who wait are after.
    std::optional<Lease> claim;
    if (is_converting_) {
      NFORGE_ASSIGN_OR_RETURN(rounds_.emplace_back(), std::exchange(batch_, {}).Results());
    } else if (request_.job.cache() == v1::CACHE_POLICY_UNSPECIFIED) {
      if (auto cached = engine_.Lookup(request_.tenant, request_.key.digest())) return cached;
      if (!FindOrClaimQuantized(claim)) {
        if (progress) progress("waiting for the same quantization");
        return std::nullopt;
      }
    }
    NFORGE_ASSIGN_OR_RETURN(core::Compilation::Step step, Advance(check, progress));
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
    is_converting_ = true;
    return std::nullopt;
  }

  bool is_long() const override { return is_long_; }
  bool converts() const override { return is_converting_; }

  void WhenReady(std::function<void()> ready) override {
    if (is_converting_) return batch_.WhenDone(std::move(ready));
    engine_.claims_.WhenFree(quantized_name().Key(), std::move(ready));
  }

  void Raise(int priority) override { batch_.Raise(priority); }

 private:
  CacheName quantized_name() const { return QuantizedName(request_.tenant, quantization_key_); }

  // False if another job is making it, here or on another replica.
  bool FindOrClaimQuantized(std::optional<Lease>& claim) {
    const auto find = [this] {
      const std::optional<Record> record = engine_.cache_->Get(quantized_name());
      if (record && record->size() == 1) request_.quantized = record->front();
      return request_.quantized.size() > 0;
    };
    if (!request_.options.has_calibration() || find()) return true;
    claim = engine_.claims_.Try(quantized_name().Key());
    if (!claim) return false;
    // The other may have just finished.
    if (find()) claim.reset();
    return true;
  }

  // A quantized model is kept also if the compile then misses a budget, since another is tried
  // next.
  absl::StatusOr<core::Compilation::Step> Advance(const std::function<absl::Status()>& check,
                                                  const Progress& progress) {
    const bool stores =
        request_.quantized.size() == 0 && request_.job.cache() != v1::CACHE_POLICY_SKIP;
    const Cores::Seat seat(engine_.cores_, is_long_);
    core::PassHooks hooks = engine_.hooks_;
    hooks.check = check;
    hooks.progress = progress;
    hooks.share = [&seat] { return seat.threads(); };
    absl::StatusOr<core::Compilation::Step> step =
        engine_.isolation_ != nullptr ? engine_.isolation_->Advance(request_, rounds_, hooks)
                                      : AdvanceHere(std::move(hooks));
    if (stores && compilation_) request_.quantized = compilation_->SaveQuantized();
    // A mapped file may have changed since it was hashed, and then nothing must be stored.
    if (engine_.isolation_ == nullptr) NFORGE_RETURN_IF_ERROR(check());
    if (stores && request_.quantized.size() > 0)
      engine_.cache_->Put(quantized_name(), {request_.quantized});
    return step;
  }

  absl::StatusOr<core::Compilation::Step> AdvanceHere(core::PassHooks hooks) {
    if (!compilation_) {
      compilation_ = core::Compilation::Create(
          std::move(request_.model), request_.options,
          request_.converter != nullptr ? request_.converter->info : v1::ConverterInfo());
      compilation_->LoadQuantized(request_.quantized);
    }
    core::Pipeline pipeline(std::move(hooks));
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
  const bool is_long_ = request_.options.has_calibration() || request_.options.has_validation();
  const std::string quantization_key_ =
      request_.options.has_calibration() ? core::QuantizationKey(request_.key) : "";
  bool is_converting_ = false;
  std::vector<std::vector<core::Conversion>> rounds_;
  std::unique_ptr<core::Compilation> compilation_;
  ConverterPool::Batch batch_;
};

Engine::Engine(const EngineSettings& settings, Observer& observer)
    : observer_(observer),
      isolation_(settings.isolation),
      needs_key_(!settings.cache.folder.empty() || settings.cache.memory_bytes > 0 ||
                 settings.cache.shared != nullptr || !settings.converters.empty()),
      hooks_({.clock = SecondsNow,
              .dump = settings.dump_pass,
              .verify = settings.verify_passes,
              .threads = settings.sample_threads,
              .page_out = PageOutMappedFiles}),
      cores_(std::max(settings.cores, settings.sample_threads)),
      claims_(settings.cache.shared) {}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineSettings& settings,
                                                       Observer& observer) {
  std::unique_ptr<Engine> engine(new Engine(settings, observer));
  NFORGE_ASSIGN_OR_RETURN(engine->cache_, Cache::Open(settings.cache, observer));
  NFORGE_ASSIGN_OR_RETURN(engine->converters_,
                          ProbeConverters(settings.converters, settings.converter_limits));
  for (const Converter& converter : engine->converters_) {
    if (settings.isolation != nullptr)
      NFORGE_RETURN_IF_ERROR(
          CheckConfined(converter, *settings.isolation, settings.converter_limits));
  }
  if (!engine->converters_.empty())
    engine->pool_ = std::make_unique<ConverterPool>(
        FairPool::Size{.threads = settings.converter_jobs, .tasks_of_tenant = settings.tenant_jobs},
        settings.converter_limits, settings.isolation, *engine->cache_, engine->claims_, observer);
  if (settings.cache.shared != nullptr)
    engine->claim_checks_.emplace(std::chrono::milliseconds(100),
                                  std::bind_front(&Claims::Poll, &engine->claims_));
  return engine;
}

absl::Status Engine::CheckJob(const v1::JobOptions& job) {
  if (!job.unknown_fields().empty() || !v1::CachePolicy_IsValid(job.cache()))
    return absl::InvalidArgumentError(
        "the request has a job option that this version does not know");
  if (job.priority() < -kMaxPriority || job.priority() > kMaxPriority ||
      job.linger_seconds() > kMaxLingerSeconds)
    return absl::InvalidArgumentError(
        "the priority must be from -100 to 100, and linger_seconds at most 600");
  const std::string own = FullVersion();
  if (const std::string& wanted = job.compiler_version();
      !wanted.empty() && wanted != own && wanted != own.substr(0, own.find('+')))
    return absl::FailedPreconditionError(absl::StrCat("the request needs the compiler's version ",
                                                      Quoted(wanted), ", and this is ", own));
  return absl::OkStatus();
}

absl::StatusOr<Request> Engine::Check(std::string tenant, bool is_file,
                                      const v1::CompileOptions& options,
                                      const v1::JobOptions& job) const {
  NFORGE_RETURN_IF_ERROR(CheckJob(job));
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
  if (!result) observer_.OnCacheMiss(request.tenant);
  return result;
}

std::optional<CompileResult> Engine::Lookup(std::string_view tenant, std::string_view key) const {
  std::optional<CompileResult> result = FromRecord(cache_->Get(ResultName(tenant, key)));
  if (!result) return std::nullopt;
  result->cache_hit = true;
  observer_.OnCacheHit(tenant);
  return result;
}

std::optional<std::vector<Artifact>> Engine::LookupArtifacts(
    std::string_view tenant, std::string_view key, Reach reach,
    absl::FunctionRef<bool(std::string_view)> take_report) const {
  const std::optional<Record> record = cache_->Get(ResultName(tenant, key), reach);
  if (!record || !IsResult(*record) || !take_report(record->front().view())) return std::nullopt;
  observer_.OnCacheHit(tenant);
  return ArtifactsOf(*record);
}

std::unique_ptr<Task> Engine::Start(Request request) const {
  return std::make_unique<CompileTask>(*this, std::move(request));
}

std::optional<SharedBytes> Engine::KeepJobResult(std::string_view tenant, const v1::Job& job,
                                                 const CompileResult& result) const {
  cache_->Put({"job", tenant, job.id() + " facts"}, {SharedBytes(job.SerializeAsString())});
  bool kept = false;
  const Record record = cache_->Put({"job", tenant, job.id()}, ToRecord(result), &kept);
  return kept ? std::nullopt : std::optional(record.front());
}

std::optional<CompileResult> Engine::FindJobResult(std::string_view tenant, v1::Job& job) const {
  std::optional<CompileResult> result = FromRecord(cache_->Get({"job", tenant, job.id()}));
  if (!result) return std::nullopt;
  const std::optional<Record> facts = cache_->Get({"job", tenant, job.id() + " facts"});
  if (v1::Job known; facts && facts->size() == 1 && known.ParseFromString(facts->front().view()))
    job = std::move(known);
  return result;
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
