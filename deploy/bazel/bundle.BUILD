package(default_visibility = ["//visibility:public"])

exports_files([
    "bin/nforge",
    "defs.bzl",
])

filegroup(
    name = "runtime",
    srcs = ["bin/nforge-remote"] + glob(["lib/*"]),
)
