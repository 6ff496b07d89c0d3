"""How far a correct partition may be from the reference."""

import numpy as np

from tests.support.builder import QUANTIZE

TRIALS = 12


def allowed_steps(compiled, partition):
    """Integer kernels may round a tensor one step away from PyTorch, and later layers can amplify that.

    So the reference is run again with every quantized tensor off by up to a step, and every tensor
    whose range the compiler says it derived off by as much at that scale. An output may differ by a
    step more than twice the largest effect seen.
    """
    members = set(partition["nodes"])
    nodes = [node for node in compiled.builder.nodes if node.name in members]
    ranges = compiled.manifest["derived_ranges"]
    steps = {}
    for entry in ranges:
        key = entry["node"], entry["constant"]
        steps[key] = max(steps.get(key, 0), entry["quantization"]["scale"])
    random = np.random.default_rng(0)
    worst = {port["node"]: 0 for port in partition["outputs"]}
    for trial in range(TRIALS):
        # Errors of one sign add up in sums, where independent ones cancel.
        def noise(value, trial=trial):
            return random.integers(-1, 2, np.shape(value)) if trial % 2 else random.choice([-1, 1])

        values = {}
        for node in nodes:
            # The rounded tensor is the node's result, or one just before it.
            step = max(steps.get((node.name, False), 0), steps.get((node.name, True), 0))

            def value_of(operand, values=values, step=step):
                value = values.get(operand, operand.value)
                return (
                    value + np.float32(noise(value) * step / 2)
                    if step and not isinstance(value, list) and value.dtype.kind == "f"
                    else value
                )

            value = node.evaluate(value_of)
            if node.op == QUANTIZE:
                value = np.clip(
                    value.astype(int) + noise(value), node.arguments["quant_min"], node.arguments["quant_max"]
                ).astype(value.dtype)
                if node.name in worst:
                    worst[node.name] = max(worst[node.name], int(np.abs(value.astype(int) - node.value).max()))
            elif step and not isinstance(value, list):
                value = value + np.float32(noise(value) * step / 2)
            values[node] = value
    return {name: 2 * effect + 1 for name, effect in worst.items()}
