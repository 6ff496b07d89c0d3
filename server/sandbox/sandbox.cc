#include "server/sandbox/sandbox.h"

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "server/sandbox/filters.h"
#include "server/sandbox/landlock.h"

namespace nforge::server {

absl::StatusOr<std::unique_ptr<Sandbox>> Sandbox::Create(const SandboxSettings& settings,
                                                         Paths secrets) {
  std::unique_ptr<Sandbox> sandbox(new Sandbox);
  if (settings.mode == SandboxSettings::kOff) return sandbox;
  sandbox->has_landlock_ = LandlockVersion() > 0;
  if (HasSeccomp()) {
    NFORGE_ASSIGN_OR_RETURN(sandbox->filter_, ConverterFilter());
  }
  if (settings.mode == SandboxSettings::kRequired &&
      !(sandbox->has_landlock() && sandbox->has_seccomp())) {
    return absl::FailedPreconditionError(
        absl::StrCat("the sandbox is required, and this kernel or container does not offer ",
                     sandbox->has_landlock() ? "seccomp" : "Landlock"));
  }
  for (const std::vector<std::string>* paths : {&settings.readable, &settings.writable}) {
    for (const std::string& path : *paths) {
      if (std::error_code ignored; !std::filesystem::exists(path, ignored))
        return host::FileError("admit to the sandbox", path, ENOENT);
    }
  }
  sandbox->secrets_ = std::move(secrets);
  sandbox->readable_ =
      Without(sandbox->secrets_, {settings.readable.begin(), settings.readable.end()});
  sandbox->writable_ =
      Without(sandbox->secrets_, {settings.writable.begin(), settings.writable.end()});
  return sandbox;
}

absl::Status Sandbox::ConfineThisProcess() {
  host::Confinement confinement;
  if (LandlockVersion() > 0) {
    NFORGE_ASSIGN_OR_RETURN(confinement.ruleset, CreateRuleset({}, {}));
  }
  if (HasSeccomp()) {
    NFORGE_ASSIGN_OR_RETURN(confinement.filter, WorkerFilter());
  }
  return confinement.Enter() ? absl::OkStatus()
                             : absl::ErrnoToStatus(errno, "cannot enter the sandbox");
}

absl::StatusOr<host::Confinement> Sandbox::For(const host::Converter& converter,
                                               const std::filesystem::path& workspace) {
  host::Confinement confinement = {.filter = filter_};
  if (!has_landlock_) return confinement;
  Paths readable = readable_, writable = writable_;
  writable.insert(writable.end(), {workspace, "/dev/null"});
  {
    const Lock lock(mutex_);
    const auto [needed, is_new] = needed_.try_emplace(converter.executable);
    if (is_new) needed->second = Without(secrets_, PathsNeededBy(converter));
    readable.insert(readable.end(), needed->second.begin(), needed->second.end());
  }
  NFORGE_ASSIGN_OR_RETURN(confinement.ruleset, CreateRuleset(readable, writable));
  return confinement;
}

}  // namespace nforge::server
