#include "core/options.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/target/target.h"
#include "google/protobuf/unknown_field_set.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

constexpr int kMaxPatterns = 1024;

absl::Status NormalizePatterns(google::protobuf::RepeatedPtrField<std::string>& patterns) {
  if (patterns.size() > kMaxPatterns) {
    return absl::InvalidArgumentError(absl::StrCat("there are ", patterns.size(),
                                                   " patterns to keep on the CPU; the limit is ",
                                                   kMaxPatterns));
  }
  std::sort(patterns.begin(), patterns.end());
  patterns.erase(std::unique(patterns.begin(), patterns.end()), patterns.end());
  // As in ExecuTorch, an empty pattern matches nothing.
  if (!patterns.empty() && patterns[0].empty()) patterns.erase(patterns.begin());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::CompileOptions> NormalizeOptions(v1::CompileOptions options) {
  // Ignoring an option would give a result that the client did not ask for.
  if (!options.unknown_fields().empty() || !v1::Rewrites_IsValid(options.rewrites()) ||
      !v1::ProgramKind_IsValid(options.program()) ||
      !v1::LayoutConversion_IsValid(options.layout_conversion())) {
    return absl::InvalidArgumentError("the request has an option that this version does not know");
  }
  if (options.target().empty()) options.set_target(Targets().front().name);
  if (FindTarget(options.target()) == nullptr) {
    std::string known;
    for (const Target& target : Targets()) absl::StrAppend(&known, " ", target.name);
    return absl::InvalidArgumentError(
        absl::StrCat("unknown target ", Quoted(options.target()), "; the targets are:", known));
  }
  if (options.program() == v1::PROGRAM_KIND_UNSPECIFIED &&
      (options.c_header() || !FindTarget(options.target())->has_npu)) {
    options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
  }
  if (options.rewrites() == v1::REWRITES_UNSPECIFIED) options.set_rewrites(v1::REWRITES_ALL);
  if (options.layout_conversion() == v1::LAYOUT_CONVERSION_UNSPECIFIED)
    options.set_layout_conversion(v1::LAYOUT_CONVERSION_MODEL);
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_nodes_on_cpu()));
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_operators_on_cpu()));
  return options;
}

}  // namespace nforge
