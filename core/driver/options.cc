#include "core/driver/options.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/sha256.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/graph/limits.h"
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
  const bool skip = options.skip();
  options.clear_skip();
  if (skip && options.ByteSizeLong() > 0)
    return absl::InvalidArgumentError("the converter is skipped, and yet given options");
  return absl::OkStatus();
}

// A .tflite can go to the converter untouched, for a chip that there is no table of.
absl::Status CheckOtherTarget(const v1::CompileOptions& options, bool is_file) {
  // It becomes an argument of the converter, and must not read as a flag or a path.
  const std::string& target = options.target();
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (is_file && (target.size() > 32 || !std::ranges::all_of(target, is_plain)))
    return absl::InvalidArgumentError(absl::StrCat(Quoted(target), " is not the name of a target"));
  const bool needs_table = options.program() != v1::PROGRAM_KIND_UNSPECIFIED ||
                           options.quantized_io() || options.converter().skip() ||
                           !options.keep_nodes_on_cpu().empty() ||
                           !options.keep_operators_on_cpu().empty();
  return is_file && !needs_table ? absl::OkStatus() : UnknownTarget(target);
}

// Chooses between a program and a whole model.
absl::Status NormalizeOutput(v1::CompileOptions& options, bool is_file) {
  const Target* target = FindTarget(options.target());
  const bool runs_executorch = target != nullptr && target->runs_executorch;
  if (options.program() == v1::PROGRAM_KIND_UNSPECIFIED) {
    if (is_file ? options.c_header() : !runs_executorch) options.set_tflite(true);
    if (!is_file && !options.tflite() &&
        (options.c_header() || (target != nullptr && !target->has_npu())))
      options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
    return absl::OkStatus();
  }
  if (options.tflite())
    return absl::InvalidArgumentError("one compile gives a .pte or a whole .tflite, not both");
  if (options.program() == v1::PROGRAM_KIND_DEPLOYABLE && !runs_executorch)
    return absl::InvalidArgumentError(absl::StrCat("ExecuTorch has no Neutron runtime for the ",
                                                   options.target(), ". Use --emit tflite"));
  return absl::OkStatus();
}

absl::Status NormalizeInputShapes(google::protobuf::RepeatedPtrField<v1::InputShape>& shapes) {
  if (shapes.size() > kMaxPatterns)
    return absl::InvalidArgumentError(
        absl::StrCat("there are over ", kMaxPatterns, " input shapes"));
  std::sort(shapes.begin(), shapes.end(),
            [](const auto& a, const auto& b) { return a.name() < b.name(); });
  for (int i = 0; i < shapes.size(); ++i) {
    const auto& sizes = shapes[i].shape();
    if (sizes.size() > kMaxGraphRank ||
        std::ranges::any_of(sizes, [](int64_t size) { return size < 1; }) ||
        (i > 0 && shapes[i - 1].name() == shapes[i].name()))
      return absl::InvalidArgumentError(absl::StrCat("the input ", Quoted(shapes[i].name()),
                                                     " needs one shape, of at most ", kMaxGraphRank,
                                                     " positive sizes"));
  }
  return absl::OkStatus();
}

// It becomes part of file names and of C symbols.
absl::Status CheckName(std::string_view name) {
  const auto is_plain = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
  };
  if (name.empty() ||
      (name.size() <= 48 && absl::ascii_islower(name[0]) && std::ranges::all_of(name, is_plain)))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--name: ", Quoted(name),
                   " must start with a letter, and have at most 48 lower-case letters, digits and "
                   "underscores"));
}

absl::Status CheckSamples(const v1::CompileOptions& options, bool is_file) {
  for (const v1::Blob& blob : SampleBlobs(options)) {
    if (blob.size() == 0 || blob.sha256().size() != kSha256Bytes)
      return absl::InvalidArgumentError("samples need a size, and a digest of 32 bytes");
    if (blob.size() > kMaxSampleBytes)
      return absl::InvalidArgumentError("the samples are over the limit of 2 GiB");
  }
  if (!options.keep_float().empty() && !options.has_calibration())
    return absl::InvalidArgumentError("--keep-float needs --calibration");
  if ((options.quantize_only() || options.per_tensor_weights()) && !options.has_calibration())
    return absl::InvalidArgumentError("quantize_only and per_tensor_weights need calibration");
  if (options.has_reference() && (!options.has_validation() || options.has_calibration()))
    return absl::InvalidArgumentError("a reference needs validation, and no calibration");
  if (is_file && (options.quantize_only() || options.plan_rounding() || options.has_reference()))
    return absl::InvalidArgumentError(
        "quantize_only, plan_rounding and reference need a model that is a graph");
  if (options.has_calibration() && FindTarget(options.target()) == nullptr)
    return UnknownTarget(options.target());
  if (!options.states().empty() && SampleBlobs(options).empty())
    return absl::InvalidArgumentError("--state needs --calibration or --validation");
  if (options.has_min_snr_db() &&
      (SampleBlobs(options).empty() || !std::isfinite(options.min_snr_db())))
    return absl::InvalidArgumentError(
        "--min-snr needs a finite number, and --calibration or --validation");
  return absl::OkStatus();
}

}  // namespace

v1::CompileOptions WithoutBudgets(v1::CompileOptions options) {
  options.clear_require_full_delegation();
  options.clear_max_flash_bytes();
  options.clear_max_sram_bytes();
  options.clear_max_total_flash_bytes();
  options.clear_max_total_sram_bytes();
  return options;
}

std::vector<v1::Blob> SampleBlobs(const v1::CompileOptions& options) {
  std::vector<v1::Blob> blobs;
  if (options.has_calibration()) blobs.push_back(options.calibration().blob());
  if (options.has_validation()) blobs.push_back(options.validation().blob());
  if (options.has_reference()) blobs.push_back(options.reference());
  return blobs;
}

void CopyEdgeOptions(const v1::CompileOptions& from, v1::CompileOptions& to) {
  *to.mutable_input_shapes() = from.input_shapes();
  *to.mutable_start_at() = from.start_at();
  *to.mutable_stop_at() = from.stop_at();
  *to.mutable_ports() = from.ports();
}

absl::Status UnknownTarget(std::string_view name) {
  std::string known;
  for (const Target* target : Targets()) absl::StrAppend(&known, " ", target->name);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown target ", Quoted(name), "; the targets are:", known,
                   ". A converter's other targets take only a .tflite model, as it is"));
}

absl::StatusOr<v1::CompileOptions> NormalizeOptions(v1::CompileOptions options, bool is_file) {
  // Ignoring an option would give a result that the client did not ask for.
  if (!options.unknown_fields().empty() || !options.converter().unknown_fields().empty() ||
      !v1::Rewrites_IsValid(options.rewrites()) || !v1::ProgramKind_IsValid(options.program()) ||
      !v1::LayoutConversion_IsValid(options.layout_conversion())) {
    return absl::InvalidArgumentError("the request has an option that this version does not know");
  }
  if (options.target().empty()) options.set_target(DefaultTarget().name);
  NFORGE_RETURN_IF_ERROR(CheckConverterOptions(options.converter()));
  if (options.converter().ByteSizeLong() == 0) options.clear_converter();
  if (FindTarget(options.target()) == nullptr)
    NFORGE_RETURN_IF_ERROR(CheckOtherTarget(options, is_file));
  NFORGE_RETURN_IF_ERROR(NormalizeOutput(options, is_file));
  NFORGE_RETURN_IF_ERROR(CheckName(options.name()));
  if (options.start_at_size() + options.stop_at_size() + options.ports_size() > kMaxPatterns)
    return absl::InvalidArgumentError(
        absl::StrCat("there are over ", kMaxPatterns, " cuts and ports"));
  NFORGE_RETURN_IF_ERROR(NormalizeInputShapes(*options.mutable_input_shapes()));
  if (options.rewrites() == v1::REWRITES_UNSPECIFIED) options.set_rewrites(v1::REWRITES_ALL);
  if (options.layout_conversion() == v1::LAYOUT_CONVERSION_UNSPECIFIED)
    options.set_layout_conversion(v1::LAYOUT_CONVERSION_MODEL);
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_nodes_on_cpu()));
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_operators_on_cpu()));
  NFORGE_RETURN_IF_ERROR(NormalizePatterns(*options.mutable_keep_float()));
  NFORGE_RETURN_IF_ERROR(CheckSamples(options, is_file));
  return options;
}

}  // namespace nforge::core
