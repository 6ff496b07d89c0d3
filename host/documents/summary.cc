#include "host/documents/summary.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/backend/neutron/payload.h"
#include "core/base/text.h"
#include "host/documents/manifest.h"
#include "host/documents/wording.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

// Of a float model's reasons, only these are news beside the advice to quantize it.
bool OutlastsQuantization(const v1::Fallback& fallback) {
  return std::ranges::any_of(fallback.reasons(), [](const v1::Reason& reason) {
    return reason.code() == "unsupported_operator";
  });
}

// " and 3 more like it", or " and 3 more: 2 Mul, 1 Add" if they are of other kinds than the first.
std::string DescribeOthers(std::span<const v1::Fallback* const> group) {
  if (group.size() < 2) return "";
  std::map<std::string_view, int> counts;
  for (const v1::Fallback* other : group.subspan(1)) ++counts[other->op()];
  const std::string more = absl::StrCat(" and ", group.size() - 1, " more");
  if (counts.size() == 1 && counts.contains(group[0]->op())) return more + " like it";
  return absl::StrCat(more, ": ",
                      Printable(absl::StrJoin(counts, ", ",
                                              [](std::string* out, const auto& kind) {
                                                absl::StrAppend(out, kind.second, " ", kind.first);
                                              }),
                                300));
}

class Summary {
 public:
  Summary(const CompileResult& result, bool verbose)
      : result_(result),
        report_(result.report),
        verbose_(verbose),
        is_float_(std::ranges::count(report_.warnings(), "not_quantized", &v1::Warning::code) > 0),
        limit_(verbose ? std::numeric_limits<int>::max() : 8) {}

  std::string Write(std::string_view file_name, std::string_view out_folder) && {
    WriteHeadline(report_.graph_name().empty() ? file_name : report_.graph_name());
    WritePartitions();
    WriteTime();
    WriteMicrocode();
    WriteMemory();
    // For the CPU target, every operator has the reason that the headline gives.
    if (verbose_ || report_.target() != "cpu") WriteFallbacks();
    WriteDerivedRanges();
    WriteAccuracy();
    WriteEdges();
    WriteWarnings();
    if (!out_folder.empty()) WriteFiles(out_folder);
    return std::move(text_);
  }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&text_, parts..., "\n");
  }

  void WriteRest(int64_t total, std::string_view indent = "  ") {
    if (total > limit_) Line(indent, "... and ", total - limit_, " more (--verbose lists them)");
  }

  void WriteHeadline(std::string_view name) {
    const v1::Totals& totals = report_.totals();
    absl::StrAppend(&text_, Printable(name), " for ", Printable(report_.target()), ": ",
                    report_.has_converted_model()
                        ? Counted(report_.converted_model().neutron_graphs_size(), "NeutronGraph")
                        : Counted(report_.partitions_size(), "partition"),
                    ", ", totals.delegated_nodes(), " of ",
                    Counted(totals.computing_nodes(), "operator"));
    if (totals.macs() > 0)
      absl::StrAppend(&text_, " and ", FormatShare(totals.delegated_macs(), totals.macs()), " of ",
                      FormatCount(totals.macs()), " MACs");
    Line(" on the NPU", result_.cache_hit ? " (from the cache)" : "");
    if (std::ranges::count(report_.warnings(), "total_sram", &v1::Warning::code) > 0)
      Line("--max-sram is met, but the model takes ", FormatBytes(report_.memory().sram().bytes()),
           " of SRAM in all. --max-total-sram holds that.");
    if (!report_.assumptions().empty()) Line(Printable(report_.assumptions(), 1000));
  }

  void WritePartitions() {
    if (report_.partitions().empty()) return;
    constexpr std::string_view kRow = "  %-22s %6s %9s %11s %15s %11s\n";
    absl::StrAppend(&text_, "\n",
                    absl::StrFormat(kRow, "Partition", "Layers", "MACs", "Weights",
                                    "Scratch (est.)", "In + out"));
    for (int i = 0; i < std::min(report_.partitions_size(), limit_); ++i) {
      const v1::Partition& partition = report_.partitions(i);
      absl::StrAppendFormat(
          &text_, kRow, Printable(partition.litert()), absl::StrCat(partition.layers_size()),
          FormatCount(partition.macs()), FormatBytes(partition.weight_bytes()),
          FormatBytes(partition.scratch_bytes()), FormatBytes(partition.boundary_bytes()));
    }
    WriteRest(report_.partitions_size());
    if (!report_.whole_layers().empty())
      Line("  And ", Counted(report_.whole_layers_size(), "LSTM layer"),
           ", which the converter takes whole.");
  }

  void WriteTime() {
    const v1::Totals& totals = report_.totals();
    const double npu = totals.estimated_npu_seconds(), cpu = totals.estimated_cpu_seconds();
    if (npu == 0 && cpu == 0 && report_.partitions().empty()) return;
    Line();
    // It is 0 for a chip whose speed is not known.
    if (npu > 0 && cpu > 0)
      Line("One run takes about ", FormatSeconds(npu + cpu), ": ", FormatSeconds(npu),
           " on the NPU and ", FormatSeconds(cpu), " on the CPU. That is an estimate.");
    else if (npu > 0)
      Line("The NPU takes about ", FormatSeconds(npu), ". That is an estimate.");
    else if (cpu > 0 && report_.partitions().empty())
      Line("The CPU takes about ", FormatSeconds(cpu), ". That is an estimate.");
    if (!report_.has_converted_model())
      Line("The CPU computes ", FormatCount(totals.cpu_elements()),
           " elements, conversions to and from 8 bits included, with ",
           FormatCount(totals.macs() - totals.delegated_macs()), " MACs.");
  }

  void WriteMicrocode() {
    if (!report_.has_microcode()) return;
    Line("\nFrom converter ", Printable(report_.converter_version()),
         ", which the board's driver must match:");
    int count = 0;
    const auto write = [&](std::string_view name, const v1::Microcode& microcode,
                           const v1::ConverterEstimates& estimates) {
      if (count++ >= limit_) return;
      Line(absl::StrFormat("  %-22s ", Printable(name)), DescribeMicrocode(microcode),
           estimates.has_cycles()
               ? absl::StrCat(", about ", FormatCount(estimates.cycles()), " cycles")
               : "");
    };
    for (const v1::Partition& partition : report_.partitions())
      write(partition.payload(), partition.microcode(), partition.estimates());
    const v1::ConvertedModel& model = report_.converted_model();
    for (const v1::Microcode& graph : model.neutron_graphs())
      write(absl::StrCat("NeutronGraph ", count), graph, {});
    WriteRest(count);
    if (model.estimates().has_cycles())
      Line("  About ", FormatCount(model.estimates().cycles()), " cycles on the NPU");
    if (model.estimates().has_data_bytes())
      Line("  ", FormatBytes(model.estimates().data_bytes()),
           " of inputs, outputs and tensors between");
  }

  void WriteMemory() {
    if (!report_.has_memory()) return;
    const v1::MemoryMap& memory = report_.memory();
    const auto row = [this](std::string_view name, const v1::MemoryMap::Size& size,
                            std::string_view note = "") {
      Line(absl::StrFormat("  %-18s %11s  ", name, FormatBytes(size.bytes())),
           size.exact() ? "exact" : "estimated", note);
    };
    Line("\nMemory on the board:");
    row("Flash", memory.flash());
    row("SRAM", memory.sram(),
        memory.chip_sram_bytes() > 0 ? "; the chip has " + FormatBytes(memory.chip_sram_bytes())
                                     : "");
    row("  payloads", memory.payloads());
    if (report_.has_whole_model() && !report_.has_microcode()) {
      row("  arena", memory.planned_buffer(), ", for model.tflite as it is");
      if (const uint64_t converted = report_.whole_model().converted_arena_bytes(); converted > 0)
        Line("After NXP's converter, the arena takes about ", FormatBytes(converted), ".");
    } else {
      row("  planned buffer", memory.planned_buffer());
      row("  temporary pool", memory.temporary_pool());
    }
    if (report_.has_tiling()) {
      const v1::MemoryPlan& plan = report_.tiling().plan();
      Line("Layers run in strips, which takes the estimated scratch from ",
           FormatBytes(std::ranges::max(report_.tiling().scratch_bytes_before())), " to ",
           FormatBytes(plan.scratch_bytes()), ", with ",
           Counted(plan.added_operators(), "more operator"), " and ",
           FormatCount(plan.added_macs()), " more MACs.");
    }
    text_ += DescribeMemoryPlans(report_);
  }

  // Root causes with the same reasons are shown once, and knock-on effects are only counted.
  void WriteFallbacks() {
    std::vector<std::vector<const v1::Fallback*>> groups;
    absl::flat_hash_map<std::string, size_t> group_of;
    int knock_ons = 0;
    for (const v1::Fallback& fallback : report_.fallbacks()) {
      if (is_float_ && !verbose_ && !OutlastsQuantization(fallback)) continue;
      std::string key = verbose_ ? fallback.node() : "";
      for (const v1::Reason& reason : fallback.reasons()) {
        if (reason.caused_by().empty()) key += reason.message();
      }
      if (key.empty()) {
        ++knock_ons;
        continue;
      }
      const auto [entry, is_new] = group_of.try_emplace(key, groups.size());
      if (is_new) groups.emplace_back();
      groups[entry->second].push_back(&fallback);
    }
    if (groups.empty()) return;
    Line("\nOn the CPU:");
    for (int i = 0; i < std::min<int64_t>(std::ssize(groups), limit_); ++i) {
      const v1::Fallback& first = *groups[i].front();
      Line("  ", Locate(first.node(), first.origin()), DescribeOthers(groups[i]));
      for (const v1::Reason& reason : first.reasons()) {
        if (!verbose_ && !reason.caused_by().empty()) continue;
        Line("    ", Printable(reason.message(), 1000), " [", Printable(reason.code()),
             "]\n    -> ", Printable(reason.advice(), 1000));
      }
    }
    WriteRest(std::ssize(groups));
    if (knock_ons > 0)
      Line("  ", Counted(knock_ons, "more operator"), knock_ons == 1 ? " shares" : " share",
           " float tensors with these, and can follow once they are fixed.");
  }

  void WriteDerivedRanges() {
    if (report_.derived_ranges().empty()) return;
    Line("\nRounded to 8 bits with derived ranges: ",
         Counted(report_.derived_ranges_size(), "tensor"), " that the graph has in float",
         verbose_ ? "" : " (--verbose lists them).");
    if (!verbose_) return;
    for (const v1::DerivedRange& range : report_.derived_ranges()) {
      Line("  ", Locate(range.node(), range.origin()), range.constant() ? ", its constant" : "",
           absl::StrFormat(": [%.4g, %.4g]", range.min(), range.max()));
    }
  }

  void WriteAccuracy() {
    if (!report_.has_accuracy()) return;
    const v1::Accuracy& accuracy = report_.accuracy();
    Line("\nAccuracy on ",
         Counted(accuracy.samples(),
                 accuracy.on_calibration_samples() ? "calibration sample" : "validation sample"),
         accuracy.on_calibration_samples() ? " (--validation measures it on others):" : ":");
    for (int i = 0; i < std::min(accuracy.outputs_size(), limit_); ++i) {
      const v1::Accuracy::Output& output = accuracy.outputs(i);
      if (output.max_error() == 0) {
        Line("  ", Printable(output.name()), ": the same as the source's");
        continue;
      }
      Line("  ", Printable(output.name()),
           absl::StrFormat(": %.1f dB signal to noise", output.snr_db()),
           output.has_top_class_agreement() ? absl::StrFormat(", the same top class in %.1f%%",
                                                              100 * output.top_class_agreement())
                                            : "");
    }
    WriteRest(accuracy.outputs_size());
    if (!accuracy.worst_layers().empty()) Line("  The layers that lose the most:");
    for (int i = 0; i < std::min(accuracy.worst_layers_size(), verbose_ ? limit_ : 3); ++i) {
      const v1::Accuracy::Layer& layer = accuracy.worst_layers(i);
      Line("    ", Locate(layer.node(), layer.origin()),
           absl::StrFormat(": %.1f dB on its own", layer.own_snr_db()));
    }
  }

  // The application needs the scales of 8-bit edges, and the order of several outputs.
  void WriteEdges() {
    const char* gap = "\n";
    for (const auto* edges : {&report_.inputs(), &report_.outputs()}) {
      int in_float = 0;
      for (const v1::ModelTensor& edge : *edges) {
        if (!edge.has_quantization() &&
            (edge.label().empty() || edges->size() == 1 || in_float++ >= limit_))
          continue;
        Line(std::exchange(gap, ""), edges == &report_.inputs() ? "Input " : "Output ",
             Printable(edge.label().empty() ? edge.name() : edge.label()), ": ",
             Printable(edge.data_type()),
             edge.has_quantization()
                 ? absl::StrFormat(", scale %.9g, zero point %d", edge.quantization().scale(),
                                   edge.quantization().zero_point())
                 : "");
      }
      WriteRest(in_float, "");
    }
  }

  void WriteWarnings() {
    if (!report_.warnings().empty()) Line("\nWarnings:");
    for (int i = 0; i < std::min(report_.warnings_size(), limit_); ++i) {
      const v1::Warning& warning = report_.warnings(i);
      Line("  ", warning.node().empty() ? "" : Locate(warning.node(), warning.origin()) + ": ",
           Printable(warning.message(), 1000), " [", Printable(warning.code()), "]");
    }
    WriteRest(report_.warnings_size());
  }

  void WriteFiles(std::string_view folder) {
    Line("\nWrote to ", Printable(folder, 1000), ":\n  manifest.json");
    if (std::ranges::count(result_.artifacts, kReportName, &Artifact::name) > 0)
      Line("  report.html         the graph, its layers and its memory, for a browser");
    if (!report_.partitions().empty()) {
      Line("  partition_*.tflite  ", Counted(report_.partitions_size(), "LiteRT model"),
           report_.has_microcode()     ? ", as the converter got them"
           : report_.has_whole_model() ? " of the NPU's part alone"
                                       : " for NXP's converter; no microcode");
    }
    const auto file = [](const std::string& name) {
      return absl::StrFormat("  %-19s ", Printable(name));
    };
    if (report_.has_whole_model()) {
      const v1::WholeModel& model = report_.whole_model();
      Line(file(model.tflite()), FormatBytes(model.bytes()), ": the whole model, ",
           report_.has_microcode() ? "as the converter got it"
                                   : "for LiteRT or NXP's converter; no microcode");
      Line(file(model.op_resolver()), Counted(model.operators_size(), "operator"),
           " for TFLite Micro, in an arena of ", FormatBytes(model.arena_bytes()));
      if (!model.c_header().empty())
        Line(file(model.c_header()), "what the board runs, as a C array");
    }
    if (report_.has_converted_model()) {
      Line(file(report_.converted_model().tflite()),
           FormatBytes(report_.converted_model().bytes()));
    } else if (report_.has_microcode()) {
      Line(file("partition_*.payload"), "for ExecuTorch's NeutronBackend");
    }
    const v1::ConverterOptions& asked = report_.cache_key().options().converter();
    if (asked.kernel_selection())
      Line(file("*_kernel_selection.c"), "the NPU kernels for the firmware to link");
    if (!report_.merge_kernel_selection().empty())
      Line("    Merge them there with: ", Printable(report_.merge_kernel_selection(), 1 << 20));
    if (asked.profiling())
      Line(file("*_converter.log"), "the converter's map from layers to kernels");
    if (!report_.has_program() && !report_.has_whole_model() && !report_.has_converted_model())
      Line("For the whole model in one file, add --emit tflite, or --emit pte with a converter.");
    if (!report_.has_program()) return;
    const v1::Program& program = report_.program();
    Line(file(program.pte()), FormatBytes(program.bytes()), ", with ",
         FormatBytes(program.planned_bytes()), " of planned memory",
         program.backend() == core::kPreviewBackend ? "; a preview that no board can run" : "");
    Line(file(program.kernel_list()), Counted(program.kernels_size(), "kernel"),
         " for the firmware to link");
    if (!program.cmake_settings().empty())
      Line(file(program.cmake_settings()), "the settings for ExecuTorch's build");
    if (!program.c_header().empty()) Line(file(program.c_header()), "the program as a C array");
  }

  const CompileResult& result_;
  const v1::Report& report_;
  const bool verbose_;
  const bool is_float_;
  const int limit_;
  std::string text_;
};

}  // namespace

std::string DescribeMicrocode(const v1::Microcode& microcode) {
  return absl::StrCat(
      "microcode ", FormatBytes(microcode.microcode_bytes()), ", weights ",
      FormatBytes(microcode.weight_bytes()), ", kernels ", FormatBytes(microcode.kernel_bytes()),
      ", scratch ", FormatBytes(microcode.scratch_bytes()),
      microcode.sram_weight_bytes() > 0
          ? absl::StrCat(", ", FormatBytes(microcode.sram_weight_bytes()), " of SRAM for weights")
          : "");
}

std::string Summarize(const CompileResult& result, std::string_view file_name,
                      std::string_view out_folder, bool verbose) {
  return Summary(result, verbose).Write(file_name, out_folder);
}

std::string DescribeMemoryPlans(const v1::Report& report) {
  if (report.memory_plans().empty()) return "";
  std::string text = absl::StrFormat("\n  %10s %16s %12s %16s %12s\n", "--max-sram",
                                     "Scratch (est.)", "Added MACs", "Added operators", "NPU time");
  for (const v1::MemoryPlan& plan : report.memory_plans()) {
    absl::StrAppendFormat(
        &text, "  %10d %16s %12d %16d %12s\n", plan.scratch_bytes(),
        FormatBytes(plan.scratch_bytes()), plan.added_macs(), plan.added_operators(),
        plan.estimated_npu_seconds() > 0 ? FormatSeconds(plan.estimated_npu_seconds()) : "unknown");
  }
  return text;
}

}  // namespace nforge
