"""How far a correct partition may be from the reference. Only the source graph decides that."""

import numpy as np

from tests.support.builder import DEQUANTIZE, FIXED_OUTPUTS, QUANTIZE

TRIALS = 12
# The manual lets the compiler add this many times the rounding that a quantizer would have put in.
DERIVED = 4


def float_step(node):
    """For a tensor that the graph leaves in float, the step that the compiler may round it to. Else 0."""
    if isinstance(node.value, list) or node.value.dtype.kind != "f" or node.op == DEQUANTIZE:
        return 0
    finite = node.value[np.isfinite(node.value)]
    return DERIVED * float(finite.max(initial=0) - finite.min(initial=0)) / 255


def dictated_step(node):
    """The NPU rounds these results at a scale of its own, whatever the graph asks for. Else 0."""
    if "upsample_bilinear" in node.op:
        return node.operands[0].quant.scale if node.operands[0].quant else 0
    if node.op.endswith(("_norm.default", "attention.default")) or (
        node.op == "aten.div.Tensor" and len(node.operands) > 1
    ):
        return float_step(node)
    return next((quant.scale for name, quant in FIXED_OUTPUTS.items() if name in node.op.split(".")[-2:][0]), 0)


def allowed_steps(builder, partition):
    """Integer kernels may round a tensor one step away from PyTorch, and later layers can amplify that.

    So the reference is run again with every quantized tensor off by up to a step, and every float tensor that an
    operator reads off by half of its `float_step`. An output may differ by a step more than twice the largest effect.
    """
    members = set(partition["nodes"])
    nodes = [node for node in builder.nodes if node.name in members]
    random = np.random.default_rng(0)
    worst = {port["node"]: 0 for port in partition["outputs"]}
    for trial in range(TRIALS):
        # Errors of one sign add up in sums, where independent ones cancel.
        def noise(value, trial=trial):
            return random.integers(-1, 2, np.shape(value)) if trial % 2 else random.choice([-1, 1])

        values = {}
        for node in nodes:

            def value_of(operand, node=node, values=values):
                value = values.get(operand, operand.value)
                step = 0 if "quantize" in node.op else float_step(operand)
                return value + np.float32(noise(value) * step / 2) if step else value

            value = node.evaluate(value_of)
            if node.op == QUANTIZE:
                value = np.clip(
                    value.astype(int) + noise(value), node.arguments["quant_min"], node.arguments["quant_max"]
                ).astype(value.dtype)
                if node.name in worst:
                    worst[node.name] = max(worst[node.name], int(np.abs(value.astype(int) - node.value).max()))
            elif step := dictated_step(node):
                value = value + np.float32(noise(value) * step / 2)
            values[node] = value
    return {name: 2 * effect + 1 for name, effect in worst.items()}
