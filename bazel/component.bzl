"""The shape that most folders have."""

load(":layers.bzl", "layers_above")
load(":prelude.bzl", "PRELUDE_COPTS", "PRELUDE_DEPS")
load(":together.bzl", "together")

def component(name, deps = [], test_deps = [], test_data = [], visibility = [], defines = []):
    """A library of the folder's sources, and one test program of its *_test.cc files.

    Args:
      name: The library's name.
      deps: The library's dependencies.
      test_deps: What the tests need besides.
      test_data: The files that the tests run or read.
      visibility: Who may use the library, besides the layers above it.
      defines: Macros for the library and its users.
    """
    tests = native.glob(["*_test.cc"], allow_empty = True)
    library = together(name, native.glob(["*.cc"], exclude = tests, allow_empty = True))
    native.cc_library(
        name = name,
        srcs = library.srcs,
        hdrs = native.glob(["*.h"]),
        copts = PRELUDE_COPTS,
        defines = defines,
        deps = deps,
        implementation_deps = library.deps + PRELUDE_DEPS,
        visibility = visibility if "//visibility:public" in visibility else visibility + layers_above(),
    )
    if tests:
        program = together(name + "_test", tests)
        native.cc_test(
            name = name + "_test",
            size = "small",
            timeout = "moderate",
            srcs = program.srcs,
            copts = PRELUDE_COPTS,
            data = test_data,
            deps = [name, "@sys//:gtest_main"] + test_deps + program.deps + PRELUDE_DEPS,
        )
