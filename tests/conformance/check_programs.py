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


class Case:
    def __init__(self, folder):
        self.graph = Graph.FromString((folder / "graph.pb").read_bytes())
        self.values = np.load(folder / "values.npz")
        self.facts = json.loads((folder / "case.json").read_text())
        given = [node for node in self.graph.nodes if node.HasField("input")]
        self.inputs = [as_tensor(self.values[node.name], node.results[0].dim_order) for node in given]

    def step(self, name):
        (node,) = (node for node in self.graph.nodes if node.name == name)
        return next((a.value.real for a in node.call.arguments if a.name == "scale"), np.ptp(self.values[name]) / 255)

    def is_close(self, name, result, step):
        """By the case's tolerances, which are meant for one partition."""
        expected = self.values[name].astype(float)
        assert list(result.shape) == list(expected.shape)
        error = result.numpy() - expected
        steps = np.abs(error).max() / max(step, 1e-12)
        relative = np.sqrt(np.mean(error**2)) / max(expected.std(), step)
        return steps <= self.facts["max_steps"] + 0.01 or relative <= self.facts["max_relative"]

    def wrong_outputs(self, results):
        pairs = zip(self.graph.outputs, results, strict=True)
        return [name for name, result in pairs if not self.is_close(name, result, self.step(name))]


def is_chaotic(case, manifest, folder):
    """One step in one input element throws ExecuTorch's own kernels off, so no integer kernel can follow them."""
    recorded = Case(case)
    first_port = manifest["partitions"][0]["inputs"][0]
    recorded.inputs[0][(0,) * recorded.inputs[0].dim()] += first_port["quantization"]["scale"]
    on_cpu, _ = compile_program(case / "model.pt2", folder, "--target=cpu")
    return bool(recorded.wrong_outputs(load(on_cpu)(*recorded.inputs)))


@each_case
def test_on_the_cpu(case, tmp_path):
    recorded = Case(case)
    pte, _ = compile_program(case / "model.pt2", tmp_path, "--target=cpu")
    assert not recorded.wrong_outputs(load(pte)(*recorded.inputs))


@each_case
def test_the_preview(case, tmp_path):
    recorded = Case(case)
    pte, manifest = compile_program(case / "model.pt2", tmp_path, "--emit=preview-pte")

    def check_and_reset(index, outputs):
        for port, output in zip(manifest["partitions"][index]["outputs"], outputs, strict=True):
            assert recorded.is_close(port["node"], output, 1), port["node"]
            output.copy_(torch.from_numpy(recorded.values[port["node"]]))

    assert not recorded.wrong_outputs(Preview(pte, check_and_reset)(*recorded.inputs))

    # Left to itself it must match too.
    if recorded.wrong_outputs(Preview(pte)(*recorded.inputs)):
        assert is_chaotic(case, manifest, tmp_path)
        print(f"\n{case.name} is chaotic, and was checked one partition at a time", end=" ")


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
    tags = {
        name: partition["litert"].removesuffix(".tflite")
        for partition in manifest["partitions"]
        for name in partition["nodes"]
    }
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
