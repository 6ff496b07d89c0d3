"""Compiles a target's sources as one file, so that their headers and templates are compiled once."""

def together(name, srcs):
    """Makes one source that includes all of a target's, unless the build has --config=apart.

    Args:
      name: What the names of its helper targets start with.
      srcs: Its sources and private headers.

    Returns:
      The target's `srcs`, and what to add to its `deps` or, better, its `implementation_deps`.
    """
    sources = [src for src in srcs if src.endswith(".cc")]
    if len(sources) < 2:
        return struct(srcs = srcs, deps = [])

    # GCC takes an included source for a header, and objects to its types that have no linkage.
    lines = ["#ifndef __clang__", '#pragma GCC diagnostic ignored "-Wsubobject-linkage"', "#endif"]
    lines += ['#include "%s/%s"  // NOLINT(bugprone-suspicious-include)' % (native.package_name(), source) for source in sources]
    native.genrule(
        name = name + "_together",
        outs = [name + "_together.cc"],
        cmd = "cat >$@ <<'END'\n%s\nEND" % "\n".join(lines),
        visibility = ["//visibility:private"],
    )
    native.cc_library(name = name + "_parts", textual_hdrs = sources, visibility = ["//visibility:private"])
    return struct(
        srcs = select({
            "//bazel:apart": srcs,
            "//conditions:default": [name + "_together"] + [src for src in srcs if src not in sources],
        }),
        deps = select({"//bazel:apart": [], "//conditions:default": [name + "_parts"]}),
    )
