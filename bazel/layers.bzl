"""The order of the folders. Each may use only those before it, and Bazel refuses anything else."""

CORE_LAYERS = [
    "core/base",
    "core/graph",
    "core/ir",
    "core/archive",
    "core/litert",
    "core/evaluate/simd",
    "core/evaluate/kernels",
    "core/evaluate",
    "core/samples",
    "core/validate",
    "core/target",
    "core/ops",
    "core/backend/executorch/pte",
    "core/backend/executorch/kernels",
    "core/builtins",
    "core/frontend/proto",
    "core/frontend/torch",
    "core/frontend/translation",
    "core/frontend/spelling",
    "core/frontend/litert",
    "core/frontend/onnx",
    "core/frontend",
    "core/passes/pipeline",
    "core/passes/quantize",
    "core/quantizer/model",
    "core/quantizer/statistics",
    "core/quantizer/rewrites",
    "core/quantizer",
    "core/passes/legalize",
    "core/passes/partition",
    "core/passes/fuse",
    "core/passes/layout",
    "core/passes/expand",
    "core/passes/memory",
    "core/passes",
    "core/backend/litert",
    "core/backend/executorch",
    "core/backend/whole_model",
    "core/backend/neutron",
    "core/report",
    "core/inspect",
    "core/driver",
]

_HOST_LAYERS = [
    "host/lock",
    "host/observer",
    "host/files",
    "host/net",
    "host/pool",
    "host/cache",
    "host/process",
    "host/converter",
    "host/engine",
    "host/documents",
    "host/report",
    "host/flags",
]

_SERVER_LAYERS = [
    "server/telemetry",
    "server/auth",
    "server/valkey",
    "server/sandbox",
    "server/workers",
    "server/scheduler",
    "server/session",
    "server/status",
    "server/rpc",
    "server",
]

_LAYERS = CORE_LAYERS + _HOST_LAYERS + _SERVER_LAYERS

def layers_above():
    """The visibility that the package's place gives it.

    Returns:
      The folders after it. For core/ and host/, also the client, the tools and the tests.
    """
    package = native.package_name()
    if package.startswith("client/"):
        return []
    if package not in _LAYERS:
        fail("Give %s its place in bazel/layers.bzl." % package)
    later = ["//%s:__pkg__" % name for name in _LAYERS[_LAYERS.index(package) + 1:]]
    outside = ["//%s:__subpackages__" % top for top in ["client", "tests", "tools"]]
    return later + ([] if package in _SERVER_LAYERS else outside)
