#include "client/library/local_compiler.h"

#include <future>
#include <utility>

#include "core/base/status_macros.h"
#include "core/driver/cache_key.h"
#include "core/driver/origins.h"
#include "core/frontend/proto/import_graph.h"
#include "core/graph/limits.h"
#include "host/files/mapped.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

class LocalCompiler final : public Compiler, private host::Observer {
 public:
  explicit LocalCompiler(LocalSettings settings) : settings_(std::move(settings)) {}

  absl::Status Start() {
    NFORGE_ASSIGN_OR_RETURN(engine_, host::Engine::Create(settings_.engine, *this));
    return absl::OkStatus();
  }

  absl::StatusOr<CompileResult> Compile(std::string_view file, const v1::CompileOptions& options,
                                        const CallOptions& call) override {
    // The caller's bytes may change, and what is hashed must be what is compiled. So they are
    // copied, here or by reading a small graph, unless they are a large file whose changes can be
    // noticed.
    const bool is_large = file.size() >= core::kLargeFileBytes;
    const std::optional<SharedBytes> mapped = is_large ? host::FindMapped(file) : std::nullopt;
    const std::function<absl::Status()> check = [&, started = Clock::now()] {
      if (mapped && !host::IsUnchanged(file))
        return absl::InvalidArgumentError("the file changed while it was being read");
      const double timeout = settings_.timeout_seconds;
      return timeout > 0 && Seconds(Clock::now() - started) > timeout
                 ? absl::DeadlineExceededError("the timeout has passed")
                 : settings_.check();
    };
    NFORGE_ASSIGN_OR_RETURN(
        const core::Model model,
        core::ReadModel(mapped                              ? *mapped
                        : is_large || core::StaysFile(file) ? SharedBytes(std::string(file))
                                                            : SharedBytes::Borrow(file)));
    if (model.graph) NFORGE_RETURN_IF_ERROR(core::CheckGraphSize(*model.graph).status());
    NFORGE_ASSIGN_OR_RETURN(host::Request request, engine_->Check(std::string(host::kDefaultTenant),
                                                                  !model.graph, options, call.job));
    request.model = model;
    request.model.blobs.insert(call.samples.begin(), call.samples.end());
    std::future<v1::CacheKey> key;
    if (!engine_->needs_key()) request.job.set_cache(v1::CACHE_POLICY_SKIP);
    // Hashing a large file on the side would keep its pages in memory.
    if (engine_->needs_key() || (mapped && !model.graph)) {
      host::Engine::SetKey(request, core::DigestModel(model));
      // A hit needs room for its result.
      if (mapped && engine_->needs_key()) host::PageOutMappedFiles();
    } else {
      key = std::async(core::ComputeCacheKey, model, request.options, nullptr);
    }
    const std::unique_ptr<host::Task> task = engine_->Start(std::move(request));
    while (true) {
      NFORGE_ASSIGN_OR_RETURN(std::optional<CompileResult> result,
                              task->Run(check, call.on_progress));
      if (result) {
        if (key.valid()) *result->report.mutable_cache_key() = key.get();
        if (model.graph) core::AttachOrigins(*model.graph, result->report);
        return *std::move(result);
      }
      NFORGE_RETURN_IF_ERROR(Await(*task, check, call));
    }
  }

  absl::StatusOr<v1::GetCapabilitiesResponse> GetCapabilities() override {
    return engine_->Capabilities();
  }

 private:
  static absl::Status Await(host::Task& task, const std::function<absl::Status()>& check,
                            const CallOptions& call) {
    const auto ready = std::make_shared<std::promise<void>>();
    const std::future<void> converted = ready->get_future();
    task.WhenReady([ready] { ready->set_value(); });
    while (converted.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      NFORGE_RETURN_IF_ERROR(check());
      if (call.on_progress && task.converts()) call.on_progress("converting");
    }
    return absl::OkStatus();
  }

  void OnCacheError(const absl::Status& error) override {
    if (settings_.on_cache_error) settings_.on_cache_error(error);
  }

  const LocalSettings settings_;
  std::unique_ptr<host::Engine> engine_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Compiler>> MakeLocalCompiler(LocalSettings settings) {
  auto compiler = std::make_unique<LocalCompiler>(std::move(settings));
  NFORGE_RETURN_IF_ERROR(compiler->Start());
  return compiler;
}

}  // namespace nforge
