#include "client/cli/cli.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "client/cli/compile_command.h"
#include "core/options.h"
#include "core/version.h"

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

void AddCompilerFlags(CLI::App& app, v1::CompileOptions& options) {
  app.option_defaults()->group("Compiler");
  app.add_option("--target", *options.mutable_target(),
                 "imxrt700 (the default), or cpu to delegate nothing")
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
               "Keep nodes whose name contains this on the CPU");
  add_patterns("--keep-op", options.mutable_keep_operators_on_cpu(),
               "Keep calls of this operator on the CPU");
  app.add_flag_callback(
      "--allow-no-op-partitions", [&options] { options.set_allow_no_op_partitions(true); },
      "Keep partitions that do no work");
  app.add_flag_callback(
      "--quantized-io", [&options] { options.set_quantized_io(true); },
      "Take and return 8-bit tensors instead of floats");

  const auto emit = [&options](const std::vector<std::string>& forms) {
    const auto wanted = [&forms](std::string_view form) {
      return std::ranges::count(forms, form) > 0;
    };
    if (wanted("pte") && wanted("preview-pte"))
      throw CLI::ValidationError("--emit", "choose pte or preview-pte, not both");
    if (wanted("pte")) options.set_program(v1::PROGRAM_KIND_DEPLOYABLE);
    if (wanted("preview-pte")) options.set_program(v1::PROGRAM_KIND_PREVIEW);
    options.set_c_header(wanted("c-header"));
  };
  app.add_option_function<std::vector<std::string>>(
         "--emit", emit, "Also write the ExecuTorch program, and that as a C array")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"pte", "preview-pte", "c-header"}))
      ->type_name("");

  app.option_defaults()->group("Budgets");
  app.add_flag_callback(
      "--require-full-delegation", [&options] { options.set_require_full_delegation(true); },
      "Fail if an operator stays on the CPU");
  const auto add_size = [&](const std::string& flag, void (v1::CompileOptions::*set)(uint64_t),
                            const std::string& help) {
    app.add_option_function<int64_t>(
           flag, [&options, set](int64_t bytes) { (options.*set)(bytes); }, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
        ->check(CLI::PositiveNumber.description(""))
        ->type_name("SIZE");
  };
  add_size("--max-flash", &v1::CompileOptions::set_max_flash_bytes,
           "Fail if the constants take more, for example 512KiB");
  add_size("--max-sram", &v1::CompileOptions::set_max_sram_bytes,
           "Fail if the NPU's estimated scratch is more");
}

ExitCode Main(int argc, char** argv, const Connect& connect) {
  CLI::App app("Compiles quantized PyTorch graphs for NXP's Neutron NPU.", "nforge");
  app.set_version_flag("--version", std::string(kVersion) + "+" + std::string(BuildId()));
  app.require_subcommand(1);

  CompileCommand command;
  bool local = false;
  CLI::App& compile = *app.add_subcommand(
      "compile", "Compile a model into LiteRT partitions, a manifest and, on request, a .pte");
  compile.add_option("FILE", command.file, "A .pt2 export or a graph proto; - for standard input")
      ->required()
      ->type_name("");
  compile.add_option("-o,--out", command.out, "Folder for the results")
      ->required()
      ->type_name("DIR");
  CLI::Option* server = compile
                            .add_option("--server", command.server,
                                        "Compile on this daemon (default: $NFORGE_SERVER)")
                            ->type_name("ADDR");
  compile.add_flag("--local", local, "Compile in this process (the default without a server)")
      ->excludes(server);
  compile.add_option("--cache-dir", command.cache_dir, "Cache local results here")
      ->type_name("DIR")
      ->excludes(server);
  compile
      .add_option("--timeout", command.timeout_seconds,
                  "How long to wait for the daemon (default: 600)")
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->type_name("SECONDS");
  compile.add_flag("--json", command.json, "Print the manifest, or the error, as JSON");
  compile.add_flag("-q,--quiet", command.quiet, "Print errors only");
  compile.add_flag("-v,--verbose", command.verbose,
                   "List every partition, fallback and derived range");
  AddCompilerFlags(compile, command.options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitCode::kSuccess : ExitCode::kUsage;
  }
  if (const char* address = std::getenv("NFORGE_SERVER");
      address != nullptr && !local && command.server.empty())
    command.server = address;
  // A daemon judges the options itself, since it may know more targets.
  if (const absl::Status valid = NormalizeOptions(command.options).status();
      !valid.ok() && command.server.empty()) {
    std::fprintf(stderr, "nforge: error: %s\n", std::string(valid.message()).c_str());
    return ExitCode::kUsage;
  }
  // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  return Run(command, connect);
}

}  // namespace

int RunCli(int argc, char** argv, const Connect& connect) try {
  return static_cast<int>(Main(argc, argv, connect));
} catch (const std::exception& error) {
  std::fprintf(stderr, "nforge: internal error: %s\n", error.what());
  return static_cast<int>(ExitCode::kInternalError);
}

}  // namespace nforge
