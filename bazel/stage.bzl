"""The shape that every folder of the compiler has."""

def compiler_stage(name, deps = [], test_deps = [], visibility = ["//core:__subpackages__"]):
    """A library of the folder's sources, and one test program of its *_test.cc files.

    Args:
      name: The library's name.
      deps: The library's dependencies.
      test_deps: What the tests need besides.
      visibility: Who may use the library.
    """
    tests = native.glob(["*_test.cc"], allow_empty = True)
    native.cc_library(
        name = name,
        srcs = native.glob(["*.cc"], exclude = tests),
        hdrs = native.glob(["*.h"]),
        deps = deps,
        visibility = visibility,
    )

    # What //core:build_id hashes.
    native.filegroup(
        name = "sources",
        srcs = native.glob(["*.cc", "*.h", "*.fbs"], exclude = tests, allow_empty = True),
        visibility = ["//core:__pkg__"],
    )
    if tests:
        native.cc_test(
            name = name + "_test",
            size = "small",
            srcs = tests,
            deps = [name, "@sys//:gtest_main"] + test_deps,
        )
