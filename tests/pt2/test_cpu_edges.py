"""Each call of the kernels' cases again, on ExecuTorch's runtime: with negative axes, defaults and edge values."""

import functools

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from tests.compiler import test_operators
from tests.pt2.test_cpu_kernels import GROUPS, SHAPE, Function
from tests.support.builder import QUANTIZE, Builder, Node
from tests.support.manual import CPU_OPERATORS
from tests.support.pte import compile_program, load

AXES = ("dim", "dims", "dim0", "dim1", "start_dim", "end_dim", "axis")
NUMPY_TYPES = {torch.float32: np.float32, torch.int8: np.int8, torch.int32: np.int32, torch.int64: np.int64}
SIZES = ("stride", "padding", "output_padding")
# Arguments that PyTorch wants and the compiler does not.
REQUIRED = {"training": False, "cudnn_enabled": False}
# Attention gives zeros for a row of scores that are all -inf, which the .pte does only for a mask. And a quantize takes
# the model's inputs to be finite.
FINITE_ONLY = ("aten.scaled_dot_product_attention.default", "quantized_decomposed.quantize_per_channel.default")


def operator(name):
    return functools.reduce(getattr, name.split("."), torch.ops)


def from_numpy(value):
    if isinstance(value, Node):
        return torch.from_numpy(np.array(value.value))
    return next((key for key, kind in NUMPY_TYPES.items() if kind is value), value)


@functools.cache
def calls():
    """Of each operator, some calls as keyword arguments."""
    found = {}
    for case in test_operators.CASES:
        for node in test_operators.build(*case.values).nodes:
            if node.op in CPU_OPERATORS and (node.op.endswith(case.values[0]) or len(found.get(node.op, [])) < 4):
                names = [parameter.name for parameter in operator(node.op)._schema.arguments]
                # The reference calls the first operand of some "self" where PyTorch has "input".
                arguments = {
                    names[0] if key in ("self", "input") and key not in names else key: value
                    for key, value in node.arguments.items()
                }
                arguments |= {key: [arguments[key]] for key in SIZES if isinstance(arguments.get(key), int)}
                arguments = {key: value for key, value in REQUIRED.items() if key in names} | arguments
                found.setdefault(node.op, []).append(pytree.tree_map(from_numpy, arguments))

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if str(target) in CPU_OPERATORS:
                names = [parameter.name for parameter in target._schema.arguments]
                arguments = dict(zip(names, args, strict=False)) | kwargs
                found.setdefault(str(target), []).append(pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
            return super().call_function(target, args, kwargs)

    inputs = torch.randn(2, *SHAPE, generator=torch.Generator().manual_seed(0))
    for function in GROUPS.values():
        module = torch.export.export(Function(function), (inputs[0].clone(), inputs[1].clone())).module(
            check_guards=False
        )
        Recorder(module).run(*inputs.clone())
    return {name: examples[-12:] for name, examples in found.items()}


def first_tensor(arguments):
    return next((x for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)), torch.zeros(()))


def with_negative_axes(name, arguments):
    rank = first_tensor(arguments).dim() + any(word in name for word in ("stack", "unsqueeze"))
    return arguments | {
        key: pytree.tree_map_only(int, lambda axis: axis - rank * (axis >= 0), arguments[key])
        for key in AXES
        if key in arguments
    }


def with_defaults(name, arguments):
    optional = {p.name for p in operator(name)._schema.arguments if p.has_default_value()}
    return {key: value for key, value in arguments.items() if key not in optional}


def with_values(values):
    def fill(x):
        picks = torch.randint(len(values), x.shape, generator=torch.Generator().manual_seed(x.numel()))
        return torch.tensor(values)[picks] if x.dtype == torch.float32 else x

    def vary(name, arguments):
        """The activations change, and the weights stay."""
        keys = [key for key in ("self", "input", "query", "tensors", "other", "exponent") if key in arguments]
        return arguments | {key: pytree.tree_map_only(torch.Tensor, fill, arguments[key]) for key in keys}

    return vary


VARIANTS = [
    with_negative_axes,
    with_defaults,
    with_values([0.0]),
    with_values([-23.0259]),
    with_values([0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, 3.0, -3.0, 6.0]),
    with_values([1e-20, -1e-20, 90.0, -90.0, 200.0, -200.0]),
    with_values([torch.inf, -torch.inf, 1.0, -2.0]),
]


def evaluate(name, arguments):
    """Nothing if PyTorch refuses the call."""
    arguments = pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
    # PyTorch does not check that g lies along `dim`, and reads it as if it did.
    if "_weight_norm" in name and arguments["g"].numel() != arguments["g"].shape[arguments.get("dim", 0)]:
        return None
    try:
        return pytree.tree_leaves(operator(name)(**arguments))
    except (RuntimeError, IndexError, AssertionError, ValueError, TypeError):
        return None


def add_call(b, name, arguments, results):
    """Each tensor is an input of its own."""

    def convert(value):
        if isinstance(value, torch.Tensor):
            x = b._add("x", "input", value.contiguous().numpy())
            # A write to an input would be the caller's to see.
            return b._add("clone", "aten.clone.default", x.value, arguments={"self": x})
        return (
            NUMPY_TYPES.get(value, str(value))
            if isinstance(value, torch.dtype | torch.device | torch.layout)
            else value
        )

    converted = {
        key: [convert(x) for x in value] if isinstance(value, list | tuple) else convert(value)
        for key, value in arguments.items()
    }
    values = [result.contiguous().numpy() for result in results]
    is_tuple = len(values) > 1 or isinstance(operator(name)._schema.returns[0].type, torch.ListType)
    node = b._add("call", name, values if is_tuple else values[0], arguments=converted)
    items = (
        [b._add("item", "getitem", value, arguments={"self": node, "index": i}) for i, value in enumerate(values)]
        if is_tuple
        else [node]
    )
    b.outputs += items


def run(b, folder):
    (folder / "graph.pb").write_bytes(b.proto().SerializeToString())
    pte, _ = compile_program(folder / "graph.pb", folder, "--target=cpu")
    return load(pte)(*(torch.from_numpy(np.array(node.value)) for node in b.nodes if node.op == "input"))


@pytest.mark.parametrize("name", sorted(CPU_OPERATORS))
def test_operator(name, tmp_path):
    b, cases = Builder(), []
    variants = VARIANTS[:-1] if name in FINITE_ONLY else VARIANTS
    for arguments in calls()[name]:
        assert evaluate(name, arguments), arguments
        for index, vary in enumerate(variants):
            if results := evaluate(name, varied := vary(name, arguments)):
                add_call(b, name, varied, results)
                cases += [(index, varied, position, result) for position, result in enumerate(results)]
    assert {index for index, *_ in cases} >= set(range(2, len(variants)))
    for actual, (index, arguments, position, expected) in zip(run(b, tmp_path), cases, strict=True):
        context = (
            f"variant {index}, result {position}, of {pytree.tree_map_only(torch.Tensor, lambda x: x.shape, arguments)}"
        )
        compare(name, actual, expected, arguments, context)


def compare(name, actual, expected, arguments, context):
    if "empty" in name:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        return
    x = first_tensor(arguments)
    scale = float(x.nan_to_num(0, 0, 0).abs().max()) if x.is_floating_point() and x.numel() else 1
    # What is NaN in PyTorch has no right value.
    defined = ~expected.isnan()
    torch.testing.assert_close(
        actual[defined], expected[defined], rtol=1e-4, atol=2e-5 * max(scale, 1), msg=lambda text: f"{context}\n{text}"
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("rsqrt.default", {}), ("exp.default", {}), ("reciprocal.default", {}), ("mul.Tensor", {"other": 1e30})],
)
def test_a_quantize_saturates_however_large_its_operand(b, tmp_path, name, arguments):
    x = b._add("x", "input", np.float32([[0, 1e-38, 1, 100]]))
    y = b._add("y", f"aten.{name}", x.value, arguments={"self": x, **arguments})
    turned = b._add("turned", "aten.t.default", x.value.T, arguments={"self": y})
    limits = {"scale": 0.05, "zero_point": -3, "quant_min": -128, "quant_max": 127, "dtype": np.int8}
    b.returns(b._add("stored", QUANTIZE, np.zeros([4, 1], np.int8), arguments={"input": turned, **limits}))
    real = operator(f"aten.{name}")(torch.from_numpy(x.value), **arguments).T
    assert run(b, tmp_path)[0].tolist() == ((real / 0.05).round() - 3).clamp(-128, 127).tolist()
