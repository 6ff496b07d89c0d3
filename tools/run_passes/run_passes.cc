// Runs chosen passes on a program in text form, and prints the result.

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "core/passes/partition_passes.h"
#include "core/passes/quantize/quantize.h"
#include "host/files/files.h"

namespace nforge::core {
namespace {

absl::Status RunQuantize(ir::Program& program, const Target& target, Pipeline& pipeline) {
  if (program.phase != ir::Phase::kSketch)
    return absl::InvalidArgumentError("quantize takes a sketch");
  NFORGE_RETURN_IF_ERROR(pipeline.Begin("quantize"));
  std::vector<Violation> violations;
  program = Quantize(program, target, RewriteLevel::kAll, violations).program;
  if (violations.empty()) return pipeline.Made(program);
  return absl::InvalidArgumentError(
      absl::StrCat(violations[0].rule->Sentence(target), " Here ", violations[0].actual, "."));
}

// `words` are the file, and then the passes and flags in the order in which they take effect.
absl::StatusOr<std::string> Run(std::span<char*> words) {
  std::string usage =
      "usage: run_passes FILE [--target=NAME] [--layout-conversion=runtime] PASS...\nThe passes: "
      "quantize";
  for (const Pass& pass : PartitionPasses()) absl::StrAppend(&usage, " ", pass.name);
  if (words.empty()) return absl::InvalidArgumentError(usage);
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes file, host::ReadFile(words[0], size_t{1} << 31));
  NFORGE_ASSIGN_OR_RETURN(ir::Program program, ir::ParseProgram(DecodeText(file.view())));
  NFORGE_RETURN_IF_ERROR(ir::Verify(program));

  Pipeline pipeline({.verify = true});
  const Target* target = &DefaultTarget();
  bool runtime_converts = false;
  for (const std::string_view word : words.subspan(1)) {
    const auto pass = std::ranges::find(PartitionPasses(), word, &Pass::name);
    const Target* named =
        word.starts_with("--target=") ? FindTarget(word.substr(word.find('=') + 1)) : nullptr;
    if (pass != PartitionPasses().end()) {
      NFORGE_RETURN_IF_ERROR(pipeline.Run(*pass, program, {*target, runtime_converts}));
    } else if (word == "quantize") {
      NFORGE_RETURN_IF_ERROR(RunQuantize(program, *target, pipeline));
    } else if (word == "--layout-conversion=runtime") {
      runtime_converts = true;
    } else if (named != nullptr && named->has_npu()) {
      target = named;
    } else {
      return absl::InvalidArgumentError(absl::StrCat(Quoted(word), " is not known\n", usage));
    }
  }
  return ToText(program);
}

}  // namespace
}  // namespace nforge::core

int main(int argc, char** argv) try {
  const absl::StatusOr<std::string> text = nforge::core::Run({argv + 1, argv + argc});
  if (text.ok()) return std::fputs(text->c_str(), stdout) < 0 ? 1 : 0;
  std::fprintf(stderr, "run_passes: %s\n", std::string(text.status().message()).c_str());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "run_passes: %s\n", error.what());
  return 1;
}
