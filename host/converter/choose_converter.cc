#include "host/converter/choose_converter.h"

#include <algorithm>
#include <functional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nforge::host {
namespace {

namespace v1 = neutron::v1;

// The one full version that a pin stands for.
absl::StatusOr<std::string> ResolveVersion(std::span<const Converter> converters,
                                           const std::string& pin) {
  std::vector<std::string> all, matching;
  for (const Converter& converter : converters) {
    const std::string& version = converter.info.version();
    if (pin.empty() || absl::EqualsIgnoreCase(version, pin)) return version;
    if (std::ranges::count(all, version) > 0) continue;
    all.push_back(version);
    if (version.starts_with(pin + "+")) matching.push_back(version);
  }
  if (matching.size() == 1) return matching[0];
  return absl::FailedPreconditionError(
      absl::StrCat(matching.empty() ? "no converter has" : "several converters have",
                   " the version ", Quoted(pin), "; installed are: ", absl::StrJoin(all, ", ")));
}

}  // namespace

absl::StatusOr<const Converter*> ChooseConverter(std::span<const Converter> converters,
                                                 const v1::CompileOptions& options) {
  const v1::ConverterOptions& wanted = options.converter();
  if (wanted.skip() || options.target() == "cpu") return nullptr;
  if (converters.empty()) {
    if (wanted.ByteSizeLong() == 0) return nullptr;
    return absl::FailedPreconditionError(
        "the request has options for NXP's converter, and there is none. Name one with "
        "--converter, here or on the daemon");
  }
  NFORGE_ASSIGN_OR_RETURN(const std::string version, ResolveVersion(converters, wanted.version()));
  const std::vector<std::string> features = WantedFeatures(wanted);
  const Converter* chosen = nullptr;
  for (const Converter& converter : converters) {
    if (converter.info.version() != version) continue;
    const auto& targets = converter.info.targets();
    if (!targets.empty() && std::ranges::count(targets, options.target()) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("converter ", version, " does not know the target ",
                       Quoted(options.target()), "; it knows: ", absl::StrJoin(targets, ", ")));
    }
    if (std::ranges::all_of(features, std::bind_front(&Converter::Has, &converter)) &&
        (chosen == nullptr || (converter.is_python() && !chosen->is_python())))
      chosen = &converter;
  }
  if (chosen != nullptr) return chosen;
  return absl::FailedPreconditionError(
      absl::StrCat("converter ", version, " cannot do ", absl::StrJoin(features, " with "),
                   " as it is installed. Profiling and kernel selection need the Python "
                   "environment of a recent SDK, not the program alone"));
}

}  // namespace nforge::host
