workspace(name = "neutron_forge")

load("//bazel:system_libs.bzl", "system_libs")

system_libs(
    name = "sys",
    extra_linkopts = {
        "asio": ["-pthread"],
        # These two have no pkg-config file.
        "bzip2": ["-l:libbz2.a"],
        "grpc_reflection": ["-lgrpc++_reflection"],
    },
    files = {"onnx.proto": "lib/python3.12/site-packages/onnx/onnx.proto"},
    libs = {
        "absl": [
            "absl_cord",
            "absl_flat_hash_map",
            "absl_flat_hash_set",
            "absl_statusor",
            "absl_str_format",
            "absl_strings",
            "absl_time",
        ],
        "absl_log": [
            "absl_log_globals",
            "absl_log_initialize",
            "absl_log_sink_registry",
        ],
        "asio": [],
        "benchmark": ["benchmark"],
        "bzip2": [],
        "cli11": ["CLI11"],
        "crypto": ["libcrypto"],
        "deflate": ["libdeflate"],
        "flatbuffers": ["flatbuffers"],
        "grpc": [
            "grpc++",
            "protobuf",
        ],
        "grpc_reflection": [
            "grpc++",
            "protobuf",
        ],
        "gtest": ["gmock"],
        "gtest_main": [
            "gtest_main",
            "gmock",
        ],
        "highway": ["libhwy"],
        "miniz": ["miniz"],
        "prometheus": ["prometheus-cpp-core"],
        "protobuf": ["protobuf"],
        "seccomp": ["libseccomp"],
        "simdjson": ["simdjson"],
        "spdlog": ["spdlog"],
        "ssl": [
            "libssl",
            "libcrypto",
        ],
        "zstd": ["libzstd"],
    },
    tools = [
        "flatc",
        "grpc_cpp_plugin",
        "protoc",
        "valkey-server",
    ],
    users = {
        "asio": [
            "//host:__subpackages__",
            "//server:__subpackages__",
        ],
        "grpc": ["//proto:__pkg__"],
        "grpc_reflection": ["//server:__pkg__"],
        "prometheus": ["//server/telemetry:__pkg__"],
        "seccomp": ["//server/sandbox:__pkg__"],
        "spdlog": ["//server/telemetry:__pkg__"],
    },
)
