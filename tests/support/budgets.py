"""Compiles under a budget of SRAM, and holds the result against the one without."""

import re
import tempfile

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from .compiled import Compiled, run_on


def reachable(model, budget, *flags, flag="--max-sram"):
    """The budget if it can be met, and else the least that the refusal names."""
    with tempfile.TemporaryDirectory() as folder:
        run = run_on(model, folder, *flags, f"{flag}={budget}")
    if run.returncode == 0:
        return budget
    assert run.returncode == 5, f"exit {run.returncode}: {run.stderr}"
    least = re.search(rf"the least that fits is {flag}=(\d+)", run.stderr)
    assert least and int(least[1]) > budget, run.stderr
    return int(least[1])


def scratch_of(compiled):
    return compiled.manifest["totals"]["scratch_bytes"]


def outputs_of(compiled):
    """With the reference kernels. The optimized ones round by the shape, as their vector and scalar loops differ."""
    values = {node.name: node.value for node in compiled.builder.nodes}
    return {
        port["node"]: result
        for partition, model in zip(compiled.partitions, compiled.models, strict=True)
        for port, result in zip(
            partition["outputs"],
            model.run_ports(
                partition, [values[port["node"]] for port in partition["inputs"]], kernels=OpResolverType.BUILTIN_REF
            ),
            strict=True,
        )
    }


def check_under_budget(plain, share):
    """Returns the result for that share of the scratch, or for the least."""
    budget = reachable(plain.builder.proto(), max(int(share * scratch_of(plain)), 1), *plain.flags)
    tiled = Compiled(plain.builder, *plain.flags, f"--max-sram={budget}")
    assert scratch_of(tiled) <= budget <= scratch_of(plain)
    tiled.check(steps=255)
    ours, theirs = outputs_of(tiled), outputs_of(plain)
    assert ours.keys() == theirs.keys()
    for name, result in ours.items():
        assert np.array_equal(result, theirs[name]), f"{name} differs under --max-sram={budget}"
    return tiled
