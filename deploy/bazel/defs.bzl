"""Compiles a model for NXP's Neutron NPU as a build step."""

# Its arguments are a command, and then after "--" pairs of a file and its copy. With a converter, the model that
# a board runs is model_neutron.tflite, and only the run can tell whether there is one.
_COMMAND = """
set -e
flags=()
while [ "$1" != -- ]; do flags+=("$1"); shift; done
shift
"${flags[@]}"
while [ $# -gt 0 ]; do
  converted=${1%.tflite}_neutron.tflite
  if [ -e "$converted" ]; then cp "$converted" "$2"; else cp "$1" "$2"; fi
  shift 2
done
"""

def _neutron_model_impl(ctx):
    name = ctx.label.name
    folder = ctx.actions.declare_directory(name + ".neutron")
    wanted = {"manifest": "manifest.json"}
    is_whole = "tflite" in ctx.attr.emit
    if is_whole:
        wanted.update(tflite = "model.tflite", resolver = "model_op_resolver.h")
    elif ctx.attr.emit or ctx.attr.target == "cpu":
        wanted.update(pte = "model.pte", kernels = "model_kernels.txt", cmake = "model_executorch.cmake")
    if "c-header" in ctx.attr.emit:
        wanted["header"] = "model_tflite.h" if is_whole else "model_pte.h"
    if ctx.attr.report:
        wanted["report"] = "report.html"
    files = {group: ctx.actions.declare_file(name + "/" + file) for group, file in wanted.items()}

    arguments = [ctx.file._nforge.path, "compile", ctx.file.src.path, "--quiet", "--out=" + folder.path]
    arguments += ["--target=" + ctx.attr.target] + ["--emit=" + form for form in ctx.attr.emit]
    arguments += (["--report"] if ctx.attr.report else []) + ctx.attr.flags + ["--"]
    for file in files.values():
        arguments += [folder.path + "/" + file.basename, file.path]
    ctx.actions.run_shell(
        command = _COMMAND,
        arguments = arguments,
        inputs = [ctx.file.src] + ctx.files.data,
        tools = [ctx.file._nforge] + ctx.files._runtime,
        outputs = [folder] + files.values(),
        mnemonic = "NeutronCompile",
        progress_message = "Compiling %{input} for Neutron",
        # For --action_env=NFORGE_SERVER and the client's other variables.
        use_default_shell_env = True,
    )
    headers = cc_common.create_compilation_context(
        headers = depset([files[group] for group in ["header", "resolver"] if group in files]),
        quote_includes = depset([folder.dirname]),
    )
    return [
        DefaultInfo(files = depset([folder] + files.values())),
        OutputGroupInfo(**{group: [file] for group, file in files.items()}),
        CcInfo(compilation_context = headers),
    ]

neutron_model = rule(
    implementation = _neutron_model_impl,
    doc = """Runs `nforge compile` into the folder NAME.neutron.

    The manifest, the program and the report are also files of their own under NAME/, in the output groups
    manifest, pte, kernels, cmake, tflite, resolver, header and report. A cc_library that depends on this can include
    NAME/model_pte.h, or NAME/model_tflite.h and NAME/model_op_resolver.h. NAME/model.tflite is the model that a board
    runs: the converted one, if there is a converter.
    """,
    attrs = {
        "data": attr.label_list(allow_files = True, doc = "The external data of an ONNX model."),
        "emit": attr.string_list(doc = "pte, preview-pte or tflite, and c-header."),
        "flags": attr.string_list(doc = "Further flags of nforge compile."),
        "report": attr.bool(doc = "Also write report.html."),
        "src": attr.label(allow_single_file = True, mandatory = True, doc = "A .pt2, a .tflite, an ONNX model or a graph."),
        "target": attr.string(default = "imxrt700"),
        "_nforge": attr.label(default = Label("//:bin/nforge"), allow_single_file = True, cfg = "exec"),
        "_runtime": attr.label(default = Label("//:runtime"), cfg = "exec"),
    },
)
