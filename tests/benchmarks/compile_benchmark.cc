// compile_benchmark [--benchmark_...] FILE...
//
// "compile/FILE" times the compiler in process, from the file's bytes to the artifacts and the
// report. "floor/FILE" times one SHA-256 pass and one copy of those bytes.

#include <benchmark/benchmark.h>

#include <cstdio>

#include "core/base/sha256.h"
#include "core/driver/compiler.h"
#include "core/driver/origins.h"
#include "core/frontend/proto/graph_file.h"
#include "core/graph/limits.h"
#include "host/files/files.h"

namespace nforge::core {
namespace {

void MeasureCompile(benchmark::State& state, const SharedBytes& file) {
  while (state.KeepRunning()) {
    const absl::StatusOr<Model> model = ReadModel(file);
    absl::StatusOr<CompileResult> result = model.ok() ? Compile(*model, {}) : model.status();
    if (!result.ok()) return state.SkipWithError(result.status().ToString());
    AttachOrigins(*model->graph, result->report);
    state.counters["nodes"] = model->graph->nodes_size();
    state.counters["partitions"] = result->report.partitions_size();
    benchmark::DoNotOptimize(result);
  }
}

void MeasureFloor(benchmark::State& state, const SharedBytes& file) {
  while (state.KeepRunning()) {
    std::string digest = Sha256(file.view()), copy(file.view());
    benchmark::DoNotOptimize(digest);
    benchmark::DoNotOptimize(copy);
  }
}

bool Register(const std::string& path) {
  const absl::StatusOr<SharedBytes> file = host::ReadFile(path, kMaxGraphFileBytes);
  if (!file.ok()) {
    std::fprintf(stderr, "%s\n", file.status().ToString().c_str());
    return false;
  }
  benchmark::RegisterBenchmark("compile/" + path, MeasureCompile, *file);
  benchmark::RegisterBenchmark("floor/" + path, MeasureFloor, *file);
  return true;
}

}  // namespace
}  // namespace nforge::core

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  for (int i = 1; i < argc; ++i) {
    if (!nforge::core::Register(argv[i])) return 1;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
