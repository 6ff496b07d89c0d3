"""The .pte of every case that has a model.pt2, against its recorded values and ExecuTorch's memory plan."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data

from tests.support.protos import Graph
from tests.support.pte import Preview, as_tensor, compile_program, load

CASES = sorted(path.parent for path in Path(os.environ["NFORGE_SHARED"]).glob("conformance/cases/aten/*/model.pt2"))
each_case = pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])


def test_there_are_cases():
    assert CASES


@each_case
@pytest.mark.parametrize(("flag", "runner"), [("--target=cpu", load), ("--emit=preview-pte", Preview)])
def test_outputs(case, flag, runner, tmp_path):
    """The case's tolerances, which are for one partition, applied to the whole model."""
    graph, values = Graph.FromString((case / "graph.pb").read_bytes()), np.load(case / "values.npz")
    facts, nodes = json.loads((case / "case.json").read_text()), {node.name: node for node in graph.nodes}
    inputs = [as_tensor(values[n.name], n.results[0].dim_order) for n in graph.nodes if n.HasField("input")]
    results = runner(compile_program(case / "model.pt2", tmp_path, flag)[0])(*inputs)
    for name, result in zip(graph.outputs, results, strict=True):
        expected = values[name].astype(float)
        assert list(result.shape) == list(expected.shape)
        error = result.numpy() - expected
        step = next((a.value.real for a in nodes[name].call.arguments if a.name == "scale"), np.ptp(expected) / 255)
        steps, relative = np.abs(error).max() / max(step, 1e-12), np.sqrt(np.mean(error**2)) / max(expected.std(), step)
        assert steps <= facts["max_steps"] + 0.01 or relative <= facts["max_relative"], f"{name}: {steps:.1f} steps, relative {relative:.3f}"


class Placeholder(BackendDetails):
    """Lets ExecuTorch plan around a delegate that is never run."""

    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(processed_bytes=b"placeholder")


class SamePartitions(Partitioner):
    def partition(self, exported_program):
        tags = {}
        for node in exported_program.graph.nodes:
            if node.op == "call_function" and (tag := node.meta.get("custom", {}).get("partition")):
                node.meta["delegation_tag"] = tag
                tags[tag] = DelegationSpec(Placeholder.__name__, [])
        tag_constant_data(exported_program)
        return PartitionResult(exported_program, tags)


def executorchs_plan(case, manifest):
    program = torch.export.load(case / "model.pt2")
    tags = {name: partition["litert"].removesuffix(".tflite") for partition in manifest["partitions"] for name in partition["nodes"]}
    for node in list(program.graph.nodes):
        if node.op == "call_function" and "dequantize" in node.name:  # Each side has its own copy.
            for user in list(node.users):
                with program.graph.inserting_before(user):
                    own = program.graph.node_copy(node) if len(node.users) > 1 else node
                user.replace_input_with(node, own)
                own.meta["custom"] = {"partition": tags.get(user.name)}
        else:
            node.meta["custom"] = {"partition": tags.get(node.name)}
    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    (plan,) = edge.to_backend(SamePartitions()).to_executorch().executorch_program.execution_plan
    assert len(plan.delegates) == len(manifest["partitions"])
    return sum(plan.non_const_buffer_sizes)


@each_case
@pytest.mark.parametrize("flag", ["--target=cpu", "--emit=preview-pte"])
def test_planned_memory(case, flag, tmp_path):
    _, manifest = compile_program(case / "model.pt2", tmp_path, flag)
    ours, theirs = manifest["program"]["planned_bytes"], executorchs_plan(case, manifest)
    print(f"\nplanned {case.name} {flag}: {ours} (ExecuTorch: {theirs})", end=" ")
    assert ours <= theirs
