"""The shape that every folder of the compiler has."""

load(":component.bzl", "component")

def compiler_stage(name, **kwargs):
    """A component whose sources //core:build_id hashes."""
    component(name = name, **kwargs)
    native.filegroup(
        name = "sources",
        srcs = native.glob(["*.cc", "*.h", "*.fbs"], exclude = ["*_test.cc"], allow_empty = True),
        visibility = ["//core:__pkg__"],
    )
