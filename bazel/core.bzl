"""The shape that every folder of the compiler has."""

load(":component.bzl", "component")

def core_component(name, **kwargs):
    """A component whose sources //core/driver:build_id hashes."""
    component(name = name, **kwargs)
    native.filegroup(
        name = "sources",
        srcs = native.glob(["*.cc", "*.h", "*.fbs"], exclude = ["*_test.cc"], allow_empty = True),
        visibility = ["//core/driver:__pkg__"],
    )
