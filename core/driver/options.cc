#include "core/driver/options.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/target/target.h"
#include "google/protobuf/unknown_field_set.h"

namespace nforge::core {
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

absl::Status CheckConverterOptions(v1::ConverterOptions options) {
  if (options.use_sequencer() && options.fetch_constants_to_sram())
    return absl::InvalidArgumentError(
        "the sequencer cannot be used with constants fetched to SRAM");
  const bool skip = options.skip();
  options.clear_skip();
  if (skip && options.ByteSizeLong() > 0)
    return absl::InvalidArgumentError("the converter is skipped, and yet given options");
  return absl::OkStatus();
}

absl::Status CheckLiteRtOptions(v1::CompileOptions options) {
  // It becomes an argument of the converter, and must not read as a flag or a path.
  const std::string& target = options.target();
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (target.size() > 32 || !std::ranges::all_of(target, is_plain))
    return absl::InvalidArgumentError(absl::StrCat(Quoted(target), " is not the name of a target"));
  if (target == "cpu" || options.converter().skip())
    return absl::InvalidArgumentError("without the converter there is nothing to do for a .tflite");
  options.clear_target();
  options.clear_converter();
  options.clear_require_full_delegation();
  options.clear_max_flash_bytes();
  options.clear_max_sram_bytes();
  options.clear_max_total_flash_bytes();
  options.clear_max_total_sram_bytes();
  std::vector<const google::protobuf::FieldDescriptor*> others;
  options.GetReflection()->ListFields(options, &others);
  if (others.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the option ", others[0]->name(), " is for PyTorch graphs, and this is a .tflite model"));
}

}  // namespace

absl::StatusOr<v1::CompileOptions> NormalizeOptions(v1::CompileOptions options, bool for_litert) {
  // Ignoring an option would give a result that the client did not ask for.
  if (!options.unknown_fields().empty() || !options.converter().unknown_fields().empty() ||
      !v1::Rewrites_IsValid(options.rewrites()) || !v1::ProgramKind_IsValid(options.program()) ||
      !v1::LayoutConversion_IsValid(options.layout_conversion())) {
    return absl::InvalidArgumentError("the request has an option that this version does not know");
  }
  if (options.target().empty()) options.set_target(DefaultTarget().name);
  NFORGE_RETURN_IF_ERROR(CheckConverterOptions(options.converter()));
  if (options.converter().ByteSizeLong() == 0) options.clear_converter();
  if (for_litert) {
    NFORGE_RETURN_IF_ERROR(CheckLiteRtOptions(options));
    return options;
  }
  if (FindTarget(options.target()) == nullptr) {
    std::string known;
    for (const Target* target : Targets()) absl::StrAppend(&known, " ", target->name);
    return absl::InvalidArgumentError(absl::StrCat(
        "unknown target ", Quoted(options.target()), "; the targets for a PyTorch graph are:",
        known, ". The converter's other targets take a .tflite model"));
  }
  if (options.program() == v1::PROGRAM_KIND_UNSPECIFIED &&
      (options.c_header() || !FindTarget(options.target())->has_npu())) {
    options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
  }
  if (options.rewrites() == v1::REWRITES_UNSPECIFIED) options.set_rewrites(v1::REWRITES_ALL);
  if (options.layout_conversion() == v1::LAYOUT_CONVERSION_UNSPECIFIED)
    options.set_layout_conversion(v1::LAYOUT_CONVERSION_MODEL);
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_nodes_on_cpu()));
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_operators_on_cpu()));
  return options;
}

}  // namespace nforge::core
