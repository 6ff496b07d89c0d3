// Times the in-process compile, from a file's bytes to the artifacts and the report.
//
//   compile_benchmark [--benchmark_...] [FILE...]
//
// It measures the files, or without any, synthetic graphs of 1,000 to 100,000 nodes.

#include <benchmark/benchmark.h>

#include <cstdio>
#include <filesystem>

#include "core/compiler.h"
#include "core/import/graph_file.h"
#include "core/import/limits.h"
#include "core/origins.h"
#include "server/files/files.h"
#include "tests/benchmarks/synthetic_graphs.h"

namespace nforge {
namespace {

void MeasureCompile(benchmark::State& state, std::string_view file) {
  while (state.KeepRunning()) {
    const auto graph = ParseGraphFile(file);
    absl::StatusOr<CompileResult> result =
        graph.ok() ? Compile({.graph = *graph}, {}) : graph.status();
    if (!result.ok()) return state.SkipWithError(result.status().ToString());
    AttachOrigins(**graph, result->report);
    state.counters["nodes"] = (*graph)->nodes_size();
    state.counters["partitions"] = result->report.partitions_size();
    benchmark::DoNotOptimize(result);
  }
}

void RegisterSyntheticGraphs() {
  for (const auto& [name, topology] : {std::pair("chain", Topology::kChain),
                                       {"wide", Topology::kWide},
                                       {"interleaved", Topology::kInterleaved},
                                       {"stretch", Topology::kStretch},
                                       {"no_ops", Topology::kNoOps}}) {
    benchmark::RegisterBenchmark(
        name,
        [topology](benchmark::State& state) {
          MeasureCompile(state, SyntheticGraph(topology, static_cast<int>(state.range(0))));
        })
        ->RangeMultiplier(10)
        ->Range(1'000, 100'000);
  }
}

bool RegisterFile(const std::filesystem::path& path) {
  const absl::StatusOr<SharedBytes> file = ReadFile(path, kMaxGraphFileBytes);
  if (!file.ok()) {
    std::fprintf(stderr, "%s\n", file.status().ToString().c_str());
    return false;
  }
  benchmark::RegisterBenchmark(
      (path.parent_path().filename() / path.filename()).string(),
      [bytes = *file](benchmark::State& state) { MeasureCompile(state, bytes.view()); });
  return true;
}

}  // namespace
}  // namespace nforge

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  if (argc == 1) nforge::RegisterSyntheticGraphs();
  for (int i = 1; i < argc; ++i) {
    if (!nforge::RegisterFile(argv[i])) return 1;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
