"""The order of the folders. Each may use only those before it, and Bazel refuses anything else."""

_LAYERS = {
    "core": [
        "base",
        "graph",
        "pt2",
        "import",
        "target",
        "ir",
        "ops",
        "quantize",
        "legalize",
        "partition",
        "optimize",
        "layout",
        "litert",
        "codegen",
        "report",
        "pte",
        "cpu",
        "neutron",
        "inspect",
        "manual",
    ],
    "server": [
        "observer",
        "files",
        "net",
        "telemetry",
        "auth",
        "pool",
        "cache",
        "valkey",
        "converter",
        "engine",
        "flags",
        "scheduler",
        "session",
        "status",
        "rpc",
    ],
}

def layers_above():
    """The visibility that the package's place gives it.

    Returns:
      The folders after it, and the one that holds them all. Nothing outside of core/ and server/.
    """
    top, _, folder = native.package_name().partition("/")
    if top not in _LAYERS:
        return []
    if folder not in _LAYERS[top]:
        fail("Give %s its place in bazel/layers.bzl." % native.package_name())
    later = _LAYERS[top][_LAYERS[top].index(folder) + 1:]
    return ["//%s:__pkg__" % top] + ["//%s/%s:__pkg__" % (top, name) for name in later]
