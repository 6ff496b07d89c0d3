"""Code generation with the installed protoc, grpc_cpp_plugin and flatc."""

_PROTOC = "$(execpath @sys//:bin/protoc) -Iproto "

def cc_messages_library(name, src, imports = [], **kwargs):
    """The messages of one file under //proto. `imports` names the libraries of the files it imports."""
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_gen",
        srcs = native.glob(["**/*.proto"]),
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        tools = ["@sys//:bin/protoc"],
        cmd = _PROTOC + "--cpp_out=$(RULEDIR) " + src,
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        includes = ["."],
        deps = imports + ["@sys//:protobuf"],
        **kwargs
    )

def cc_service_library(name, src, messages, **kwargs):
    """The gRPC stubs of one file under //proto, kept apart so that core/ never sees gRPC."""
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_gen",
        srcs = native.glob(["**/*.proto"]),
        outs = [stem + ".grpc.pb.cc", stem + ".grpc.pb.h"],
        tools = ["@sys//:bin/protoc", "@sys//:bin/grpc_cpp_plugin"],
        cmd = _PROTOC + "--grpc_out=$(RULEDIR) --plugin=protoc-gen-grpc=$(execpath @sys//:bin/grpc_cpp_plugin) " + src,
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".grpc.pb.cc"],
        hdrs = [stem + ".grpc.pb.h"],
        deps = [messages, "@sys//:grpc"],
        **kwargs
    )

def cc_flatbuffers_library(name, src, **kwargs):
    """The builders and readers of one FlatBuffers schema."""
    hdr = src.removesuffix(".fbs") + "_generated.h"
    native.genrule(
        name = name + "_gen",
        srcs = [src],
        outs = [hdr],
        tools = ["@sys//:bin/flatc"],
        cmd = "$(execpath @sys//:bin/flatc) --cpp --scoped-enums -o $(RULEDIR) $<",
    )
    native.cc_library(name = name, hdrs = [hdr], deps = ["@sys//:flatbuffers"], **kwargs)

def cc_embedded_text(name, src, constant):
    """A header, NAME.h, that holds the text of `src` as nforge::CONSTANT."""
    native.genrule(
        name = name + "_gen",
        srcs = [src],
        outs = [name + ".h"],
        cmd = """(echo '#pragma once'; echo '#include <string_view>'
            printf 'namespace nforge { inline constexpr std::string_view %s{R"EMBEDDED(' {}
            cat $<; echo ")EMBEDDED\\", $$(wc -c <$<)}; }") > $@""".replace("{}", constant),
    )
    native.cc_library(name = name, hdrs = [name + ".h"])
