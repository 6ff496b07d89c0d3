"""Graphs that describe far more than they hold. Each is compiled or refused within a gibibyte."""

import pytest

from tests.support.compiled import manifest_of, nforge
from tests.support.protos import Graph

INT8 = {"quant_min": -128, "quant_max": 127, "zero_point": 0, "scale": 0.02}


class Shapes:
    """Unlike the Builder, it computes no values."""

    def __init__(self):
        self.graph = Graph()

    def node(self, shape, kind="FLOAT32", **fields):
        results = [{"data_type": f"DATA_TYPE_{kind}", "shape": shape}]
        return self.graph.nodes.add(name=f"n{len(self.graph.nodes)}", results=results, **fields)

    def call(self, op, shape, kind="FLOAT32", /, **arguments):
        def value(given):
            if isinstance(given, list):
                return {"list": {"items": list(map(value, given))}}
            if hasattr(given, "results"):
                return {"node": given.name}
            return (
                given if isinstance(given, dict) else {{int: "integer", float: "real", str: "text"}[type(given)]: given}
            )

        listed = [{"name": name, "value": value(given)} for name, given in arguments.items()]
        return self.node(
            shape, kind, call={"op": op if op.count(".") == 2 else f"aten.{op}.default", "arguments": listed}
        )

    def convert(self, x):
        name, kind = ("dequantize", "FLOAT32") if x.results[0].data_type == 3 else ("quantize", "INT8")
        op = f"quantized_decomposed.{name}_per_tensor.default"
        return self.call(op, x.results[0].shape, kind, input=x, dtype={"data_type": "DATA_TYPE_INT8"}, **INT8)

    def input(self, shape):
        return self.convert(self.node(shape, "INT8", input={}))

    def weights(self, shape, count):
        return self.convert(self.node(shape, "INT8", constant={"data": bytes(range(1, 65)) * (count // 64)}))

    def compile(self, result, folder, *flags):
        limits = "prlimit", f"--data={1 << 30}", "--cpu=60"
        self.graph.outputs.append(result.name)
        (folder / "graph.pb").write_bytes(self.graph.SerializeToString())
        return nforge("compile", folder / "graph.pb", "--out", folder / "out", *flags, under=limits)


@pytest.fixture
def g():
    return Shapes()


def weight_bytes(run, folder):
    assert run.returncode == 0, run.stderr
    assert not manifest_of(folder)["fallbacks"]
    return manifest_of(folder)["totals"]["weight_bytes"]


def test_weights_are_not_copied_for_each_batch(g, tmp_path):
    shape = [3000, 4000, 2, 8]
    y = g.call("matmul", shape, self=g.input(shape), other=g.weights([1, 1, 8, 8], 64))
    assert weight_bytes(g.compile(g.convert(y), tmp_path), tmp_path) < 200


@pytest.mark.parametrize("op", ["aten.mul.Tensor", "aten.div.Tensor", "aten.sub.Tensor"])
def test_an_expanded_operand_is_left_to_broadcasting(g, tmp_path, op):
    x = g.input(shape := [5_000_000, 64])
    y = g.call(op, shape, self=x, other=g.call("expand_as", shape, self=g.weights([1, 64], 64), other=x))
    assert weight_bytes(g.compile(g.convert(y), tmp_path), tmp_path) < 1000


def test_weights_that_are_used_often_are_stored_once(g, tmp_path):
    x, weights = g.input([1, 1024]), g.weights([1024, 1024], 1 << 20)
    for _ in range(2000):
        x = g.convert(g.convert(g.call("linear", [1, 1024], input=x, weight=weights)))
    assert weight_bytes(g.compile(x, tmp_path), tmp_path) < 2 << 20


def test_what_must_be_built_out_is_refused(g, tmp_path):
    x = g.input(shape := [20_000_000, 64])
    rows = g.call("expand_as", shape, self=g.weights([1, 64], 64), other=x)
    run = g.compile(g.convert(g.call("cat", [25_000_000, 64], tensors=[g.input([5_000_000, 64]), rows])), tmp_path)
    assert (run.returncode, "describes far more than it holds" in run.stderr) == (3, True), run.stderr


def test_a_long_chain_of_writes_compiles(g, tmp_path):
    x = g.call("t", [3, 2], self=g.node([2, 3], input={}))
    for _ in range(30_000):
        x = g.call("tanh_", [3, 2], self=x)
    assert g.compile(x, tmp_path).returncode == 0


def test_writes_through_very_deep_views_are_refused(g, tmp_path):
    views = [g.node([4], input={})]
    for _ in range(3000):
        views.append(g.call("alias", [4], self=views[-1]))
    writes = [g.call("tanh_", [4], self=view) for view in views[::-1]]
    run = g.compile(writes[-1], tmp_path)
    assert (run.returncode, "too many writes through views" in run.stderr) == (3, True), run.stderr


def test_padding_a_long_axis_takes_little_flash(g, tmp_path):
    y = g.call("pad", [1, 1, 3_000_007], self=g.node([1, 1, 3_000_000], input={}), pad=[3, 4], mode="circular")
    g.compile(y, tmp_path, "--target=cpu").check_returncode()
    assert manifest_of(tmp_path)["program"]["bytes"] < 4096


def test_float_weights_that_are_used_often_are_rounded_once(g, tmp_path):
    x, weights = g.input([1, 512]), g.node([512, 512], constant={"data": b"\0\0\0\x3b\0\0\0\xbb" * (256 * 512)})
    for _ in range(2000):
        x = g.convert(g.convert(g.call("linear", [1, 512], input=x, weight=weights)))
    assert weight_bytes(g.compile(x, tmp_path), tmp_path) < 1 << 20
