"""Compiles prelude.h once for all sources, which would each spend seconds on its headers."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "CPP_COMPILE_ACTION_NAME")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _unless_plain(values):
    return select({"//bazel:plain_headers": [], "//conditions:default": values})

# What a target adds to use it. Without -fpch-deps, a change of a header in it would rebuild nothing.
PRELUDE_COPTS = _unless_plain(["-includebazel/precompiled.h", "-fpch-deps", "-Winvalid-pch"])
PRELUDE_DEPS = _unless_plain(["//bazel:precompiled"])

def _precompiled_header_impl(ctx):
    # GCC looks for the result beside the header, so the header must be an output too.
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    result = ctx.actions.declare_file(header.basename + ".gch")
    ctx.actions.symlink(output = header, target_file = ctx.file.src)

    libraries = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    context = libraries.compilation_context
    toolchain = find_cpp_toolchain(ctx)
    action = dict(
        action_name = CPP_COMPILE_ACTION_NAME,
        feature_configuration = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain),
    )
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = action["feature_configuration"],
        source_file = header.path,
        output_file = result.path,
        # Only with -MD does the result list its headers.
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ["-xc++-header", "-MD", "-MF/dev/null"],
        quote_include_directories = context.quote_includes,
        system_include_directories = context.system_includes,
        preprocessor_defines = context.defines,
        use_pic = True,
    )
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
        outputs = [result],
        mnemonic = "CppPrecompile",
        use_default_shell_env = True,
    )
    own = CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset([header, result])))
    return [cc_common.merge_cc_infos(cc_infos = [own, libraries])]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "src": attr.label(allow_single_file = [".h"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
