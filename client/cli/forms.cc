#include "client/cli/forms.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/form_models.h"
#include "client/library/output.h"
#include "core/backend/executorch/pte/firmware.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "host/files/files.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

struct Form {
  std::string name;
  // The error that is allowed in each element.
  int steps = 0;
  std::string graph;
  std::string expected;
  std::vector<std::string> inputs;
};

std::vector<Form> ReadForms() {
  std::vector<Form> forms;
  for (const std::string_view line : absl::StrSplit(kFormModels, '\n', absl::SkipEmpty())) {
    if (line.starts_with('#')) continue;
    std::vector<std::string> fields = absl::StrSplit(line, ' ');
    for (std::string& field : std::span(fields).subspan(2))
      absl::Base64Unescape(std::string(field), &field);
    forms.push_back({fields[0],
                     std::stoi(fields[1]),
                     fields[2],
                     fields[3],
                     {fields.begin() + 4, fields.end()}});
  }
  return forms;
}

// forms.h: the programs that converted, as one table for a firmware to loop over.
class FirmwareTable {
 public:
  void Add(const Form& form, const CompileResult& result) {
    const auto define = [&](std::string_view part, std::string_view bytes) {
      const std::string name = absl::StrCat("form_", form.name, "_", part);
      absl::StrAppend(&arrays_, "static const uint8_t ", name, "[] __attribute__((aligned(16))) = ",
                      core::pte::WithCInitializer("", bytes, ";\n"));
      return absl::StrCat("{", name, ", sizeof ", name, "}");
    };
    const auto program =
        std::ranges::find(result.artifacts, result.report.program().pte(), &Artifact::name);
    const std::string file =
        program != result.artifacts.end() ? std::string(program->data.view()) : "";
    std::vector<std::string> inputs;
    inputs.reserve(form.inputs.size());
    for (const std::string& input : form.inputs)
      inputs.push_back(define(absl::StrCat("input_", inputs.size()), input));
    const std::string named = define("pte", file);
    absl::StrAppend(&rows_, "  {\"", form.name, "\", ", named, ", ", inputs.size(), ", {",
                    absl::StrJoin(inputs, ", "), "}, ", define("expected", form.expected), ", ",
                    form.steps, "},\n");
    file_bytes_ = std::max<uint64_t>(file_bytes_, file.size());
    planned_bytes_ = std::max(planned_bytes_, result.report.memory().planned_buffer().bytes());
    temporary_bytes_ = std::max(temporary_bytes_, result.report.memory().temporary_pool().bytes());
  }

  std::string Text() const {
    return absl::StrCat(
        R"(/* Neutron Forge's self-test: one program for each form of operator. */
#ifndef NFORGE_FORMS_H_
#define NFORGE_FORMS_H_

#include <stdint.h>

/* The largest that any program needs. Copy each program into SRAM, aligned to 16 bytes. */
#define FORMS_PTE_SIZE )",
        file_bytes_, "u\n#define FORMS_PLANNED_BUFFER_SIZE ", planned_bytes_,
        "u\n#define FORMS_TEMPORARY_POOL_SIZE ", temporary_bytes_, R"(u

struct form_bytes { const uint8_t* data; uint32_t size; };
/* The inputs and the one output are int8 tensors. */
struct form {
  const char* name;
  struct form_bytes pte;
  int input_count;
  struct form_bytes inputs[3];
  struct form_bytes expected;
  int steps;
};

static inline int form_passes(const struct form* form, const int8_t* output) {
  for (uint32_t i = 0; i < form->expected.size; ++i) {
    const int error = output[i] - (int8_t)form->expected.data[i];
    if (error > form->steps || -error > form->steps) return 0;
  }
  return 1;
}

)",
        arrays_, "\n/* The last entry has no name. */\nstatic const struct form forms[] = {\n",
        rows_, "  {0, {0, 0}, 0, {{0, 0}}, {0, 0}, 0}\n};\n\n#endif\n");
  }

 private:
  std::string arrays_, rows_;
  uint64_t file_bytes_ = 0, planned_bytes_ = 0, temporary_bytes_ = 0;
};

absl::StatusOr<CompileResult> CompileForm(Compiler& compiler, const Form& form,
                                          const std::string& target, bool convert) {
  v1::CompileOptions options;
  options.set_target(target);
  options.set_quantized_io(true);
  options.set_require_full_delegation(true);
  // So that a model holds no transposes besides the operator under test.
  options.set_layout_conversion(v1::LAYOUT_CONVERSION_RUNTIME);
  options.set_program(convert ? v1::PROGRAM_KIND_DEPLOYABLE : v1::PROGRAM_KIND_PREVIEW);
  options.mutable_converter()->set_skip(!convert);
  options.mutable_converter()->set_no_recovery(convert);
  CallOptions call;
  call.job.set_cache(v1::CACHE_POLICY_SKIP);
  return compiler.Compile(form.graph, options, call);
}

absl::Status WriteForm(const Form& form, CompileResult result,
                       const std::filesystem::path& folder) {
  for (size_t i = 0; i < form.inputs.size(); ++i)
    result.artifacts.push_back({absl::StrCat("input_", i, ".bin"), SharedBytes(form.inputs[i])});
  result.artifacts.push_back({"expected.bin", SharedBytes(form.expected)});
  return WriteOutput(result, folder / form.name);
}

}  // namespace

ExitCode CheckForms(Compiler& compiler, const std::string& target,
                    const std::filesystem::path& folder, Console& console) {
  const absl::StatusOr<v1::GetCapabilitiesResponse> capabilities = compiler.GetCapabilities();
  if (!capabilities.ok()) return console.Fail(CompilerFailure(capabilities.status(), true));
  const bool has_converter = !capabilities->converters().empty();
  FirmwareTable table;
  v1::FormsOutput output;
  int failed = 0;
  for (const Form& form : ReadForms()) {
    console.Progress(form.name);
    absl::StatusOr<CompileResult> result = CompileForm(compiler, form, target, has_converter);
    const std::string failure =
        absl::IsAborted(result.status()) ? Printable(result.status().message(), 2000) : "";
    // What the converter was given is worth having, to show to NXP.
    if (!failure.empty()) result = CompileForm(compiler, form, target, /*convert=*/false);
    if (!result.ok()) return console.Fail(CompilerFailure(result.status(), true));
    if (const absl::Status status = WriteForm(form, *result, folder); !status.ok())
      return console.Fail({ExitCode::kFileError, status});
    const bool converted = result->report.has_microcode();
    if (converted) table.Add(form, *result);
    failed += failure.empty() ? 0 : 1;
    if (!failure.empty() && !console.json)
      console.Print(absl::StrCat("  FAILED  ", form.name, ": ", failure, "\n"));
    v1::FormsOutput::Form& row = *output.add_forms();
    row.set_form(form.name);
    row.set_ok(converted);
    row.set_steps(form.steps);
    row.set_detail(failure);
  }
  output.set_ok(has_converter && failed == 0);
  const std::string json = ToJson(output);
  absl::Status written = host::ReplaceFile(folder / "forms.json", json);
  written.Update(host::ReplaceFile(folder / "forms.h", table.Text()));
  if (!written.ok()) return console.Fail({ExitCode::kFileError, written});
  if (!has_converter) {
    return console.Fail(
        {ExitCode::kRequirementNotMet,
         absl::FailedPreconditionError(
             "there is no converter to check, so only the LiteRT models and their "
             "data were written. Name one with --converter, here or on the daemon")});
  }
  console.Print(
      console.json
          ? json
          : absl::StrCat(output.forms_size() - failed, " of ", output.forms_size(),
                         " forms converted. Only a board shows what they compute: run those in ",
                         Printable((folder / "forms.h").string(), 4096), ".\n"));
  return failed == 0 ? ExitCode::kSuccess : ExitCode::kConverterFailed;
}

}  // namespace nforge
