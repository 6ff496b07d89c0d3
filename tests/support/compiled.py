"""Runs nforge, and holds its result against the source graph."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .builder import CHANNELS_LAST, DEQUANTIZE, QUANTIZE
from .forms import TOO_LARGE, forms_of
from .litert import Model
from .protos import BIN

NFORGE = BIN / "client/nforge"


def nforge(*arguments, env=None, under=(), **more):
    """`under` is a command such as prlimit, which prepares the process and then becomes it.

    A `preexec_fn` would not do: gRPC restarts its threads in a fork, and they can abort the child before it starts.
    """
    clean = {name: value for name, value in os.environ.items() if not name.startswith("NFORGE_") or "PASSES" in name}
    return subprocess.run(
        [*under, NFORGE, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=clean | (env or {}),
        check=False,
        **more,
    )


def run_on(graph, folder, *flags):
    """Compiles a message or a file's bytes into `folder`/out."""
    path = Path(folder) / "graph.pb"
    path.write_bytes(graph if isinstance(graph, bytes) else graph.SerializeToString())
    return nforge("compile", path, "--out", Path(folder) / "out", *flags)


def manifest_of(folder):
    return json.loads(Path(folder, "out/manifest.json").read_text())


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@functools.cache
def self_tested_forms():
    with tempfile.TemporaryDirectory() as folder:
        nforge("doctor", "--forms", "--out", folder)
        return {form for path in Path(folder).glob("*/*.tflite") for form in forms_of(Model(path.read_bytes()))}


class Compiled:
    def __init__(self, builder, *flags):
        self.builder = builder
        self.flags = flags
        with tempfile.TemporaryDirectory() as folder:
            run = run_on(builder.proto(), folder, *flags)
            assert run.returncode == 0, f"exit {run.returncode}: {run.stderr}"
            self.summary = run.stdout
            self.manifest = manifest_of(folder)
            self.partitions = self.manifest["partitions"]
            self.models = [Model(Path(folder, "out", p["litert"]).read_bytes()) for p in self.partitions]
        self.fallbacks = {f["node"]: f["reasons"] for f in self.manifest["fallbacks"]}

    @property
    def layers(self):
        """The models' operators, without the reshapes, which cost nothing."""
        return [name for model in self.models for name in model.names if name != "RESHAPE"]

    @property
    def transposed(self):
        return sum(model.transposed_elements() for model in self.models)

    def codes(self, node):
        return [reason["code"] for reason in self.fallbacks.get(node.name, [])]

    def check(self, steps=1):
        """Checks the program's structure, and each partition on the values that the reference gives.

        `steps` is the error allowed, or a function from a partition to the errors allowed by name.
        """
        self.check_structure()
        values = {node.name: node.value for node in self.builder.nodes}
        for partition, model in zip(self.partitions, self.models, strict=True):
            model.check_acceptable()
            untested = forms_of(model) - self_tested_forms() - {TOO_LARGE}
            assert not untested, f"tests/forms/models.py has no model with {sorted(untested)}"
            assert "--allow-no-op-partitions" in self.flags or set(model.names) != {"RESHAPE"}, (
                "a model computes nothing"
            )
            results = model.run_ports(partition, [values[port["node"]] for port in partition["inputs"]])
            allowed = steps(partition) if callable(steps) else None
            for port, result in zip(partition["outputs"], results, strict=True):
                error = np.abs(result.astype(int) - values[port["node"]]).max()
                limit = steps if allowed is None else allowed[port["node"]]
                assert error <= limit, (
                    f"{port['node']} is off by {error} steps, and {limit} are allowed; the model is {model.names}"
                )
        return self

    def check_whole(self, steps=1):
        assert not self.fallbacks, self.fallbacks
        assert len(self.partitions) == 1
        return self.check(steps)

    def check_structure(self):
        """Plays the program through: the partitions in order, and the CPU whenever it can."""
        nodes = {node.name: node for node in self.builder.nodes}
        delegated = {name for partition in self.partitions for name in partition["nodes"]}
        static = set()
        for node in nodes.values():
            if node.op != "input" and static.issuperset(node.operands):
                static.add(node)
        on_cpu = [node for node in nodes.values() if node.name not in delegated or node.op == DEQUANTIZE]
        for node in on_cpu:
            converts = node.op.startswith("quantized_decomposed") or node.op in ("input", "getitem")
            assert converts or node in static or self.fallbacks.get(node.name), f"{node} has no reason"
        assert not delegated & self.fallbacks.keys()

        ready = set(static)

        def run_cpu():
            for node in on_cpu:
                if ready.issuperset(node.operands):
                    ready.add(node)

        for partition in self.partitions:
            run_cpu()
            inputs = {nodes[port["node"]] for port in partition["inputs"]}
            members = {nodes[name] for name in partition["nodes"]}
            assert inputs <= ready, f"{inputs - ready} come too late"
            assert all(
                operand in inputs or operand in members or operand in static
                for node in members
                for operand in node.operands
            )
            for port in partition["inputs"] + partition["outputs"]:
                node = nodes[port["node"]]
                order = [axis for axis in node.dim_order if node.shape[axis] > 1]
                assert order == sorted(order) or (port["channels_last"] and node.dim_order == CHANNELS_LAST), (
                    f"the runtime refuses {node}"
                )
                assert not port["channels_last"] or (len(node.shape) == 4 and node.shape[1] > 1)
            assert all(nodes[port["node"]].op == QUANTIZE for port in partition["outputs"])
            ready.update(nodes[port["node"]] for port in partition["outputs"])
        run_cpu()
        missing = [
            node
            for node in self.builder.outputs + on_cpu
            if node not in ready and (node.op != DEQUANTIZE or node in self.builder.outputs)
        ]
        assert not missing, f"{missing} can never run"
