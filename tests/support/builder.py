"""Builds quantized graphs, and evaluates them as they grow, which gives shapes and calibration."""

from dataclasses import dataclass, field

import numpy as np

from . import reference
from .manual import RULES_OF
from .protos import Graph

QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
CHANNELS_LAST = (0, 2, 3, 1)
DATA_TYPES = {"bool": 1, "uint8": 2, "int8": 3, "int16": 4, "int32": 5, "int64": 6, "float16": 7, "float32": 9}


@dataclass(frozen=True)
class Quant:
    scale: float
    zero_point: int = 0
    dtype: type = np.int8
    limits: tuple[int, int] | None = None

    @staticmethod
    def covering(value, dtype=np.int8, symmetric=False):
        finite = value[np.isfinite(value)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        if symmetric:
            return Quant(float(np.float32(max(-low, high, 1e-3) / 127)), 0, np.int8, (-127, 127))
        scale = float(np.float32(max(high - low, 1e-3) / 255))
        return Quant(scale, np.iinfo(dtype).min + round(-low / scale), dtype)

    def arguments(self):
        low, high = self.limits or (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return {
            "scale": self.scale,
            "zero_point": self.zero_point,
            "quant_min": low,
            "quant_max": high,
            "dtype": self.dtype,
        }


PROBABILITY = Quant(1 / 256, -128)
FIXED_OUTPUTS = {"sigmoid": PROBABILITY, "softmax": PROBABILITY, "tanh": Quant(1 / 128)}


@dataclass(eq=False)
class Node:
    name: str
    op: str  # Or "input" or "constant".
    value: np.ndarray | list
    arguments: dict = field(default_factory=dict)
    dim_order: tuple = ()
    quant: Quant | None = None  # Of a dequantize.

    @property
    def shape(self):
        return list(self.value.shape)

    @property
    def operands(self):
        values = (v if isinstance(v, list) else [v] for v in self.arguments.values())
        return [item for items in values for item in items if isinstance(item, Node)]

    def evaluate(self, value_of):
        def resolve(value):
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return value_of(value) if isinstance(value, Node) else value

        return reference.evaluate(self.op, {name: resolve(value) for name, value in self.arguments.items()})

    def __repr__(self):
        return self.name


class Builder:
    """Methods that return an activation return its dequantize, so that operators chain."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.outputs = []

    def _add(self, stem, op, value, **more):
        self.nodes.append(Node(f"{stem}_{len(self.nodes)}", op, value, **more))
        return self.nodes[-1]

    def float_input(self, shape, low=-2.0, high=2.0, dim_order=()):
        return self._add(
            "x", "input", np.asarray(self.random.uniform(low, high, shape), np.float32), dim_order=dim_order
        )

    def input(self, shape, low=-2.0, high=2.0, quant=None, dim_order=()):
        return self.quantized(self.float_input(shape, low, high, dim_order), quant)

    def constant(self, value, dtype=np.float32):
        return self._add("c", "constant", np.asarray(value, dtype))

    def call(self, op, /, dim_order=(), **arguments):
        """A call with a float result. `op` may lack "aten." and ".default"."""
        spellings = (op, f"aten.{op}", f"aten.{op}.default", f"{op}.default")
        op = next(name for name in spellings if name in reference.OPERATORS or name in RULES_OF)
        value = Node("", op, [], arguments).evaluate(lambda node: node.value)
        return self._add(op.split(".")[-2:][0].strip("_"), op, value, arguments=arguments, dim_order=dim_order)

    def dequantize(self, stored, quant):
        node = self.call(DEQUANTIZE, input=stored, dim_order=stored.dim_order, **quant.arguments())
        node.quant = quant
        return node

    def quantized(self, x, quant=None):
        quant = (
            quant
            or next((q for name, q in FIXED_OUTPUTS.items() if x.name.rpartition("_")[0] == name), None)
            or Quant.covering(x.value)
        )
        return self.dequantize(self.call(QUANTIZE, input=x, dim_order=x.dim_order, **quant.arguments()), quant)

    def op(self, op, /, quant=None, **arguments):
        """A call and its quantization, which is calibrated unless it is given."""
        return self.quantized(self.call(op, **arguments), quant)

    def on_cpu(self, x):
        """A call that the NPU has no operator for."""
        return self.call("cumsum", self=x, dim=-1)

    def items(self, tuple_call):
        return [self.call("getitem", self=tuple_call, index=i) for i in range(len(tuple_call.value))]

    def quantized_constant(self, value):
        quant = Quant.covering(np.asarray(value))
        return self.dequantize(
            self.constant(reference.quantize(np.float32(value), **quant.arguments()), np.int8), quant
        )

    def _stored(self, values, dtype, scales, axis):
        stored = self.constant(values, dtype)
        if axis is None:
            return self.dequantize(stored, Quant(float(scales.flat[0]), 0, dtype))
        return self.call(
            "quantized_decomposed.dequantize_per_channel",
            input=stored,
            scales=self.constant(scales),
            zero_points=self.constant(np.zeros(len(scales)), np.int64),
            axis=axis,
            quant_min=np.iinfo(dtype).min,
            quant_max=np.iinfo(dtype).max,
            dtype=dtype,
        )

    def weights(self, shape, axis=0):
        """Random int8 weights, per channel along `axis`, or per tensor if that is None."""
        scales = (
            self.random.uniform(0.5, 1.5, 1 if axis is None else shape[axis])
            / 127
            / np.sqrt(np.prod(shape) / shape[axis or 0])
        )
        # Over so many inputs, weights of the full range could overflow an int32 accumulator.
        most = 127 if np.prod(shape[1:]) < 500_000 else 15
        return self._stored(self.random.integers(-most, most + 1, shape), np.int8, scales.astype(np.float32), axis)

    def bias(self, x, weights, channels, factor=1.0):
        """An int32 bias whose scale is input x weight x `factor`. It is float if x is."""
        values = self.random.uniform(-0.5, 0.5, channels) * max(float(np.abs(x.value).mean()), 1e-3)
        if x.quant is None:
            return self.constant(values)
        scales = np.float32(x.quant.scale * factor) * (
            np.float32([weights.quant.scale])
            if weights.quant
            else np.resize(weights.arguments["scales"].value, channels)
        )
        return self._stored(np.rint(values / scales), np.int32, scales, None if weights.quant else 0)

    def conv(
        self,
        x,
        channels,
        kernel=(3, 3),
        stride=1,
        padding=0,
        dilation=1,
        groups=1,
        transposed=False,
        output_padding=0,
        bias=True,
        per_channel=True,
        dim_order=(),
    ):
        """A convolution with a float result."""
        inputs = x.shape[-len(kernel) - 1]
        shape = [inputs, channels // groups] if transposed else [channels, inputs // groups]
        weights = self.weights([*shape, *kernel], int(transposed) if per_channel else None)
        sizes = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
        return self.call(
            "convolution",
            input=x,
            weight=weights,
            bias=self.bias(x, weights, channels) if bias else None,
            transposed=transposed,
            groups=groups,
            dim_order=dim_order,
            **{name: np.broadcast_to(size, len(kernel)).tolist() for name, size in sizes.items()},
        )

    def linear(self, x, features, **more):
        """addmm with a float result, and weights behind a permute as the Edge dialect has them."""
        weights = self.weights([features, x.shape[-1]], more.pop("axis", None))
        return self.call(
            "addmm",
            self=self.bias(x, weights, features),
            mat1=x,
            mat2=self.call("permute_copy", self=weights, dims=[1, 0]),
            **more,
        )

    def returns(self, *outputs):
        self.outputs = list(outputs)
        return self

    def prune(self):
        """Drops what no output depends on."""
        needed = set(self.outputs)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.operands)
        self.nodes = [node for node in self.nodes if node in needed]
        return self

    def proto(self):
        graph = Graph(name="test", outputs=[node.name for node in self.outputs])
        for line, node in enumerate(self.nodes, 1):
            message = graph.nodes.add(
                name=node.name, origin={"module": f"layers.{node.name}", "file": "model.py", "line": line}
            )
            for value in node.value if isinstance(node.value, list) else [node.value]:
                message.results.add(data_type=DATA_TYPES[value.dtype.name], shape=value.shape, dim_order=node.dim_order)
            if node.op == "input":
                message.input.SetInParent()
            elif node.op == "constant":
                message.constant.data = node.value.tobytes()
            else:
                message.call.op = node.op
                for name, value in node.arguments.items():
                    _encode(value, message.call.arguments.add(name=name).value)
        return graph

    def __str__(self):
        def describe(node):
            shape = [list(v.shape) for v in node.value] if isinstance(node.value, list) else node.shape
            arguments = ", ".join(f"{k}={getattr(v, '__name__', v)}" for k, v in node.arguments.items())
            op = node.op.removeprefix("quantized_decomposed.")
            return f"{node.name} {shape}{node.dim_order or ''} = {op}({arguments})"

        return "\n".join([*map(describe, self.nodes), f"return {self.outputs}"])


def _encode(value, message):
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Node):
        message.node = value.name
    elif isinstance(value, list):
        message.list.SetInParent()
        for item in value:
            _encode(item, message.list.items.add())
    elif isinstance(value, type):
        message.data_type = DATA_TYPES[np.dtype(value).name]
    elif value is not None:
        setattr(message, {bool: "boolean", int: "integer", float: "real", str: "text"}[type(value)], value)
