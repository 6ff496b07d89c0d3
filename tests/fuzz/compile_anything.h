#ifndef NFORGE_TESTS_FUZZ_COMPILE_ANYTHING_H_
#define NFORGE_TESTS_FUZZ_COMPILE_ANYTHING_H_

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "core/base/refusal.h"
#include "core/driver/cache_key.h"
#include "core/driver/compiler.h"
#include "core/driver/origins.h"
#include "core/driver/runnables.h"
#include "core/evaluate/runner.h"
#include "core/frontend/proto/parse_cost.h"

namespace nforge::core {

inline void Expect(bool holds, std::string_view detail) {
  if (holds) return;
  std::fprintf(stderr, "%.*s\n", static_cast<int>(detail.size()), detail.data());
  std::abort();
}

// Runs the model once, on whatever a fresh Runner holds, unless that would take long.
inline void RunAnything(const Model& model) try {
  const CostLimit limit(SizeOf(model));
  Pipeline pipeline;
  const auto source = SourceModel::Load(model, {}, pipeline);
  if (!source.ok()) return;
  const auto executable = evaluate::Executable::Prepare((*source)->runnable().document);
  if (executable.ok() && executable->work() < 1 << 24 && executable->runner_bytes() < 1 << 24)
    evaluate::Runner(*executable).Run();
} catch (const Refusal&) {
  return;
} catch (const CostLimit::Exceeded&) {
  return;
}

// What the daemon does with a file. A refusal is fine, and an internal error is a finding.
inline void CompileAnything(std::string_view file, size_t variant) {
  namespace v1 = neutron::v1;
  ReadCost cost = {.limit = uint64_t{1} << 32};
  const absl::StatusOr<Model> model = ReadModel(SharedBytes::Borrow(file), FileForm::kAny, cost);
  if (!model.ok()) return;
  if (variant % 2 == 0) RunAnything(*model);
  v1::CompileOptions options;
  options.set_rewrites(variant % 7 == 0 ? v1::REWRITES_NONE : v1::REWRITES_ALL);
  options.set_layout_conversion(variant % 3 == 0 ? v1::LAYOUT_CONVERSION_RUNTIME
                                                 : v1::LAYOUT_CONVERSION_MODEL);
  options.set_quantized_io(variant % 5 == 0);
  if (variant % 4 == 0) options.set_program(v1::PROGRAM_KIND_PREVIEW);
  options.set_tflite(variant % 2 == 1);
  if (variant % 11 == 0) options.set_target("cpu");
  if (variant % 13 == 0) options.set_target("mcxn94x");
  ComputeCacheKey(*model, options, nullptr);
  absl::StatusOr<CompileResult> result = Compile(*model, options, {.verify = true});
  Expect(!absl::IsInternal(result.status()), result.status().message());
  if (result.ok() && model->graph) AttachOrigins(*model->graph, result->report);
}

}  // namespace nforge::core

#endif  // NFORGE_TESTS_FUZZ_COMPILE_ANYTHING_H_
