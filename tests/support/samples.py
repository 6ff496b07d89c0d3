"""Graphs that several tests use."""

import hashlib
import math

from .builder import CHANNELS_LAST, Builder


def small_network():
    """Two partitions around a CPU operator."""
    b = Builder()
    y = b.quantized(b.on_cpu(b.op("relu", self=b.conv(b.input([1, 3, 6, 6]), 4))))
    return b.returns(b.quantized(b.linear(b.op("view_copy", y.quant, self=y, size=[1, 64]), 5)))


def heavy_network(layers, width=512, convolutions=False):
    """A chain of layers with width x width weights each, which the same arguments always give."""
    b = Builder()
    x = b.input([1, width // 4, 2, 2] if convolutions else [1, width])
    for _ in range(layers):
        if convolutions:
            image = b.op("view_copy", x.quant, self=x, size=[1, width // 4, 2, 2])
            x = b.quantized(b.conv(image, width, (2, 2)))
        else:
            x = b.quantized(b.linear(x, width))
    return b.returns(x).proto()


def split_blobs(graph):
    """Replaces the large constants by their digests. Returns the graph's bytes and theirs."""
    blobs = []
    for constant in (node.constant for node in graph.nodes if len(node.constant.data) >= 16384):
        blobs.append(constant.data)
        constant.blob.sha256, constant.blob.size = hashlib.sha256(constant.data).digest(), len(constant.data)
        constant.ClearField("data")
    return graph.SerializeToString(), blobs


def find(graph, prefix):
    return next(node for node in graph.nodes if node.name.startswith(prefix))


def argument(graph, prefix, name):
    return next(a for a in find(graph, prefix).call.arguments if a.name == name)


def _set(message, **fields):
    for name, value in fields.items():
        message.ClearField(name)
        message.MergeFrom(type(message)(**{name: value}))


def _nest(value, depth):
    for _ in range(depth):
        value = value.list.items.add()


def _scales(graph):
    return find(graph, argument(graph, "dequantize_per_channel", "scales").value.node).constant


# How to damage small_network(), and what the message must say.
DAMAGE = {
    "no nodes": (lambda g: g.ClearField("nodes"), "no nodes"),
    "no outputs": (lambda g: g.ClearField("outputs"), "no outputs"),
    "unknown output": (lambda g: g.outputs.append("ghost"), "'ghost' is not a node"),
    "no name": (lambda g: _set(g.nodes[2], name=""), "node number 2 has no name"),
    "repeated name": (lambda g: _set(g.nodes[1], name="x_0"), "two nodes are named 'x_0'"),
    "no kind": (lambda g: g.nodes[0].ClearField("input"), "'x_0': it is neither"),
    "unknown operand": (
        lambda g: _set(argument(g, "relu", "self").value, node="ghost"),
        r"'relu_\d+': unknown operand 'ghost'",
    ),
    "cycle": (lambda g: _set(argument(g, "relu", "self").value, node=g.outputs[0]), r"'relu_\d+'.* cycle"),
    "self loop": (lambda g: _set(argument(g, "relu", "self").value, node=find(g, "relu").name), r"'relu_\d+'.* cycle"),
    "overflowing shape": (lambda g: _set(g.nodes[0].results[0], shape=[2**40] * 4), "'x_0'.* overflows"),
    "negative shape": (lambda g: _set(g.nodes[0].results[0], shape=[-1, 3, 6, 6]), "'x_0'.* negative"),
    "dim order": (lambda g: _set(g.nodes[0].results[0], dim_order=[0, 1, 1, 3]), "'x_0'.* not a permutation"),
    "data type": (lambda g: _set(g.nodes[0].results[0], data_type=0), "'x_0'.* data type"),
    "constant size": (
        lambda g: _set(find(g, "c_").constant, data=b"abc"),
        r"'c_3'.* 3 bytes, but int8\[4, 3, 3, 3\] needs 108",
    ),
    "NaN scale": (
        lambda g: _set(argument(g, "quantize", "scale").value, real=math.nan),
        "'quantize_per_tensor_1'.* scale nan",
    ),
    "zero scale": (
        lambda g: _set(argument(g, "dequantize", "scale").value, real=0),
        "'dequantize_per_tensor_2'.* scale 0",
    ),
    "zero channel scale": (lambda g: _set(_scales(g), data=bytes(16)), "'dequantize_per_channel.* scale 0"),
    "zero point": (
        lambda g: _set(argument(g, "quantize", "zero_point").value, integer=200),
        "zero point 200 is outside",
    ),
    "quantized range": (lambda g: _set(argument(g, "quantize", "quant_max").value, integer=255), "does not fit int8"),
    "missing argument": (lambda g: find(g, "convolution").call.arguments.pop(), "'convolution.* is missing"),
    "extra argument": (lambda g: find(g, "relu").call.arguments.add(name="other"), "'relu.* unknown argument 'other'"),
    "argument type": (
        lambda g: _set(argument(g, "convolution", "groups").value, text="one"),
        "'groups' must be of type int",
    ),
    "zero stride": (
        lambda g: _set(argument(g, "convolution", "stride").value.list.items[0], integer=0),
        r"'stride' is \[0, 1\]",
    ),
    "result shape": (
        lambda g: _set(find(g, "convolution").results[0], shape=[1, 4, 5, 5]),
        r"but the operator gives \[1, 4, 4, 4\]",
    ),
    "result type": (
        lambda g: _set(find(g, "relu").results[0], data_type=3),
        "'relu.* int8, but the operator gives float32",
    ),
    "result count": (lambda g: find(g, "relu").results.add(data_type=9), "'relu.* 2 results"),
    "nesting": (lambda g: _nest(find(g, "cumsum").call.arguments.add(name="deep").value, 12), "'cumsum.* nest"),
}


def bad_files():
    """Yields a name, a file's bytes, and a pattern that the error must match."""
    good = small_network().proto().SerializeToString()
    yield "empty", b"", "empty"
    yield "truncated", good[: len(good) // 2], "truncated or damaged after node '"
    yield "not a graph", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a neutron.v1.Graph"
    yield "prose", b"Dear compiler,\nplease", "not a neutron.v1.Graph in text form: line 1"
    yield "other JSON", b'{"layers": []}', "not a neutron.v1.Graph in JSON form"
    for name, (damage, pattern) in DAMAGE.items():
        graph = small_network().proto()
        damage(graph)
        yield name, graph.SerializeToString(), pattern


def bottleneck(b, size=32):
    """An inverted residual block and a pool, whose middle is eight times as large as its input."""
    x = b.input([1, 4, size, size], dim_order=CHANNELS_LAST)
    y = b.quantized(b.call("relu", self=b.conv(x, 32, (1, 1))))
    y = b.quantized(b.conv(y, 32, padding=1, groups=32))
    y = b.op("add.Tensor", self=b.quantized(b.conv(y, 4, (1, 1))), other=x)
    return b.returns(b.op("max_pool2d", y.quant, self=y, kernel_size=[3, 3], stride=[2, 2], padding=[1, 1]))
