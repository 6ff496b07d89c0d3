#include "client/cli/option_flags.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/target/target.h"
#include "host/flags/engine_flags.h"

namespace nforge {
namespace {

namespace v1 = neutron::v1;

template <typename Enum, typename Setter>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag,
                       const std::map<std::string, Enum>& choices, Setter set,
                       const std::string& help) {
  return app
      .add_option_function<std::string>(
          flag, [choices, set](const std::string& name) { set(choices.at(name)); }, help)
      ->check(CLI::IsMember(choices))
      ->type_name("");
}

v1::InputShape ParseInputShape(std::string_view text) {
  const size_t mark = text.rfind('=');
  v1::InputShape parsed;
  parsed.set_name(AsUtf8(text.substr(0, mark)));
  for (const std::string_view part :
       absl::StrSplit(text.substr(mark + 1), absl::ByAnyChar("xX,"))) {
    int64_t size = 0;
    if (mark == std::string_view::npos || !absl::SimpleAtoi(part, &size))
      throw CLI::ValidationError("--input-shape",
                                 absl::StrCat(Quoted(text), " is not as in image=1x3x96x96"));
    parsed.add_shape(size);
  }
  return parsed;
}

// One of the words between the commas of --port.
bool ParsePortItem(std::string_view item, v1::PortChange& port) {
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(item, absl::MaxSplits(':', 1));
  if (v1::DataType type = {};
      v1::DataType_Parse(absl::AsciiStrToUpper(absl::StrCat("data_type_", item)), &type)) {
    port.set_type(type);
    return true;
  }
  if (item == "channels-last") port.set_channels_last(true);
  if (double value = 0; absl::SimpleAtod(item, &value)) port.set_value(value);
  if (sides.first != "mean" && sides.first != "std")
    return item == "channels-last" || port.has_value();
  auto& numbers = sides.first == "mean" ? *port.mutable_mean() : *port.mutable_deviation();
  return std::ranges::all_of(
      std::vector<std::string_view>(absl::StrSplit(sides.second, ':')),
      [&numbers](std::string_view number) { return absl::SimpleAtod(number, numbers.Add()); });
}

v1::PortChange ParsePort(std::string_view text) {
  const size_t mark = text.rfind('=');
  v1::PortChange port;
  port.set_name(AsUtf8(text.substr(0, mark)));
  for (const std::string_view item : absl::StrSplit(text.substr(mark + 1), ',')) {
    if (mark == std::string_view::npos || !ParsePortItem(item, port))
      throw CLI::ValidationError(
          "--port", absl::StrCat(Quoted(text),
                                 " is not as in rate=16000, ids=int32 or "
                                 "image=uint8,channels-last,mean:124:116:104,std:58:57:57"));
  }
  return port;
}

}  // namespace

void AddPortFlags(CLI::App& app, v1::CompileOptions& options) {
  app.add_option_function<std::vector<std::string>>(
         "--state",
         [&options](const auto& given) {
           for (const std::string& text : given) {
             const size_t mark = text.find('=');
             if (mark == std::string::npos)
               throw CLI::ValidationError(
                   "--state", absl::StrCat(Quoted(text), " is not as in hidden=next_hidden"));
             options.add_states()->set_input(AsUtf8(text.substr(0, mark)));
             options.mutable_states()->rbegin()->set_output(AsUtf8(text.substr(mark + 1)));
           }
         },
         "While samples run, feed this output back to this input")
      ->allow_extra_args(false)
      ->type_name("IN=OUT");
  app.add_option_function<std::vector<std::string>>(
         "--input-shape",
         [&options](const auto& given) {
           for (const std::string& text : given)
             *options.add_input_shapes() = ParseInputShape(text);
         },
         "Fix the open sizes of an ONNX input, as in image=1x3x96x96")
      ->allow_extra_args(false)
      ->type_name("NAME=SHAPE");
  const auto add_each = [&app](const std::string& flag, auto add, const std::string& help) {
    return app
        .add_option_function<std::vector<std::string>>(
            flag, [add](const auto& given) { std::ranges::for_each(given, add); }, help)
        ->allow_extra_args(false);
  };
  add_each(
      "--start-at", [&options](const std::string& name) { options.add_start_at(AsUtf8(name)); },
      "Make this tensor an input, and drop what computes it")
      ->type_name("NAME");
  add_each(
      "--stop-at", [&options](const std::string& name) { options.add_stop_at(AsUtf8(name)); },
      "Make this tensor an output, and drop the model's own")
      ->type_name("NAME");
  add_each(
      "--port", [&options](const std::string& text) { *options.add_ports() = ParsePort(text); },
      "Fix an input's value, or give a port another type or layout, as in "
      "image=uint8,channels-last,mean:127.5,std:127.5")
      ->type_name("NAME=CHANGES");
}

void AddCompilerFlags(CLI::App& app, v1::CompileOptions& options) {
  app.option_defaults()->group("Compiler");
  std::vector<std::string_view> targets;
  for (const core::Target* target : core::Targets()) targets.push_back(target->name);
  app.add_option("--target", *options.mutable_target(),
                 absl::StrCat("One of ", absl::StrJoin(targets, ", "),
                              " (default: ", core::DefaultTarget().name, ")"))
      ->type_name("NAME");
  AddChoice<v1::Rewrites>(
      app, "--rewrites",
      {{"all", v1::REWRITES_ALL}, {"exact", v1::REWRITES_EXACT}, {"none", v1::REWRITES_NONE}},
      [&options](v1::Rewrites value) { options.set_rewrites(value); },
      "How far to go beyond NXP's backend (default: all)");
  AddChoice<v1::LayoutConversion>(
      app, "--layout-conversion",
      {{"model", v1::LAYOUT_CONVERSION_MODEL}, {"runtime", v1::LAYOUT_CONVERSION_RUNTIME}},
      [&options](v1::LayoutConversion value) { options.set_layout_conversion(value); },
      "Who transposes images to channels-last (default: model)");
  const auto add_patterns = [&app](const std::string& flag,
                                   google::protobuf::RepeatedPtrField<std::string>* patterns,
                                   const std::string& help) {
    app.add_option_function<std::vector<std::string>>(
           flag, [patterns](const auto& given) { patterns->Add(given.begin(), given.end()); }, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("TEXT");
  };
  add_patterns("--keep-node", options.mutable_keep_nodes_on_cpu(),
               "Keep nodes on the CPU whose own name, not their module's, contains this");
  add_patterns("--keep-op", options.mutable_keep_operators_on_cpu(),
               "Keep calls of this operator on the CPU");
  app.add_flag_callback(
      "--allow-no-op-partitions", [&options] { options.set_allow_no_op_partitions(true); },
      "Keep partitions that do no work");
  app.add_flag_callback(
      "--quantized-io", [&options] { options.set_quantized_io(true); },
      "Take and return 8-bit tensors instead of floats");

  AddPortFlags(app, options);

  const auto emit = [&options](const std::vector<std::string>& forms) {
    const auto wanted = [&forms](std::string_view form) {
      return std::ranges::count(forms, form) > 0;
    };
    if (wanted("pte") && wanted("preview-pte"))
      throw CLI::ValidationError("--emit", "choose pte or preview-pte, not both");
    if (wanted("pte")) options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
    if (wanted("preview-pte")) options.set_program(v1::PROGRAM_KIND_PREVIEW);
    options.set_tflite(wanted("tflite"));
    options.set_c_header(wanted("c-header"));
  };
  app.add_option_function<std::vector<std::string>>(
         "--emit", emit,
         "Also write the ExecuTorch program or the whole .tflite, and that as a C array")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"pte", "preview-pte", "tflite", "c-header"}))
      ->type_name("");
  app.add_option("--name", *options.mutable_name(),
                 "Name the C headers and their symbols after this, not \"model\"")
      ->type_name("NAME");

  app.option_defaults()->group("Accuracy");
  add_patterns("--keep-float", options.mutable_keep_float(),
               "With --calibration, leave the layers in float whose name contains this");
  app.add_option_function<double>(
         "--min-snr", [&options](double decibels) { options.set_min_snr_db(decibels); },
         "The least signal to noise of an output. With --calibration, layers stay in float to "
         "reach it")
      ->type_name("DB");

  app.option_defaults()->group("Conversion");
  v1::ConverterOptions& converter = *options.mutable_converter();
  app.add_option("--converter-version", *converter.mutable_version(),
                 "Use this version of NXP's converter, or fail")
      ->type_name("VERSION");
  const auto add_switch = [&](const std::string& flag, void (v1::ConverterOptions::*set)(bool),
                              const std::string& help) {
    app.add_flag_callback(flag, [&converter, set] { (converter.*set)(true); }, help);
  };
  add_switch("--fetch-constants-to-sram", &v1::ConverterOptions::set_fetch_constants_to_sram,
             "Have the microcode copy weights from flash");
  add_switch("--use-sequencer", &v1::ConverterOptions::set_use_sequencer,
             "Have the microcode use the sequencer");
  add_switch("--profiling", &v1::ConverterOptions::set_profiling,
             "Have the microcode time its kernels");
  add_switch("--kernel-selection", &v1::ConverterOptions::set_kernel_selection,
             "Also write the C file that selects the NPU's kernels");
  add_switch("--no-recovery", &v1::ConverterOptions::set_no_recovery,
             "Fail if a partition does not convert");
  add_switch("--no-convert", &v1::ConverterOptions::set_skip,
             "Write LiteRT models only, even if there is a converter");

  app.option_defaults()->group("Budgets");
  app.add_flag_callback(
      "--require-full-delegation", [&options] { options.set_require_full_delegation(true); },
      "Fail if an operator stays on the CPU");
  const auto add_size = [&](const std::string& flag, void (v1::CompileOptions::*set)(uint64_t),
                            const std::string& help) {
    app.add_option_function<int64_t>(
           flag, [&options, set](int64_t bytes) { (options.*set)(bytes); }, help)
        ->transform(host::AsBytes())
        ->check(CLI::PositiveNumber.description(""))
        ->type_name("SIZE");
  };
  add_size("--max-flash", &v1::CompileOptions::set_max_flash_bytes,
           "Fail if the constants take more, for example 512KiB");
  add_size("--max-sram", &v1::CompileOptions::set_max_sram_bytes,
           "Run layers in strips until the NPU's scratch is at most this, or fail");
  add_size("--max-total-flash", &v1::CompileOptions::set_max_total_flash_bytes,
           "Fail if the whole program takes more flash");
  add_size("--max-total-sram", &v1::CompileOptions::set_max_total_sram_bytes,
           "The same for payloads, planned buffer and temporary pool together");
  app.add_flag_callback(
      "--explain-memory", [&options] { options.set_explain_memory(true); },
      "List budgets of scratch, and what each would cost");
}

void AddJobFlags(CLI::App& app, v1::JobOptions& job) {
  app.option_defaults()->group("Job");
  CLI::Option* skip = app.add_flag_callback(
      "--no-cache", [&job] { job.set_cache(v1::CACHE_POLICY_SKIP); },
      "Neither read nor write cached results");
  app.add_flag_callback(
         "--refresh", [&job] { job.set_cache(v1::CACHE_POLICY_REFRESH); },
         "Compile and convert again, and replace what is cached")
      ->excludes(skip);
  app.add_option_function<int>(
         "--priority", [&job](int priority) { job.set_priority(priority); },
         "From -100 to 100; higher goes first")
      ->check(CLI::Range(-100, 100).description(""))
      ->type_name("N");
  app.add_option("--compiler-version", *job.mutable_compiler_version(),
                 "Fail unless the compiler has this version")
      ->type_name("VERSION");
  app.add_flag_callback(
      "--detach", [&job] { job.set_detach(true); },
      "Print the job's id once it is queued, for 'nforge attach'");
}

}  // namespace nforge
