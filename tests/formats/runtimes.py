"""Runs a model's file on LiteRT, TFLite Micro or ONNX Runtime, for several inputs in a row, so that state counts."""

import re
import subprocess
import sys

import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime as micro_runtime

from tests.converter.fake_sdk import name_of
from tests.support.compiled import manifest_of, run_on


def parse(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def operators_of(data):
    model = parse(data)
    return [name_of(model, op) for op in model.subgraphs[0].operators]


def interpreter(data, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    runner = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    runner.allocate_tensors()
    return runner


def ports_of(data):
    runner = interpreter(data)
    sides = (runner.get_input_details(), runner.get_output_details())
    return [[(p["name"], list(p["shape"]), p["dtype"], p["quantization"]) for p in side] for side in sides]


def random_inputs(data, count=4):
    random = np.random.default_rng(1)

    def draw(shape, dtype):
        if np.issubdtype(dtype, np.floating):
            return random.standard_normal(shape).astype(dtype)
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return [[draw(shape, dtype) for _, shape, dtype, _ in ports_of(data)[0]] for _ in range(count)]


def litert(data, rows, **options):
    runner, results = interpreter(data, **options), []
    for row in rows:
        for port, value in zip(runner.get_input_details(), row, strict=True):
            runner.set_tensor(port["index"], np.array(value, order="C"))
        runner.invoke()
        results.append([runner.get_tensor(port["index"]) for port in runner.get_output_details()])
    return results


def micro(data, rows):
    runner, results = micro_runtime.Interpreter.from_bytes(data, arena_size=64 << 20), []
    count = len(parse(data).subgraphs[0].outputs)
    for row in rows:
        for index, value in enumerate(row):
            runner.set_input(np.array(value, order="C"), index)
        runner.invoke()
        results.append([runner.get_output(index).copy() for index in range(count)])
    return results


def micro_arena(data):
    """The head of the arena, which only a message on the process's own output gives."""
    code = f"import sys, {micro_runtime.__name__} as r"
    code += "; r.Interpreter.from_bytes(sys.stdin.buffer.read(), arena_size=64 << 20).print_allocations()"
    run = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
    return int(re.search(rb"head (\d+) bytes", run.stdout + run.stderr)[1])


def onnx_runtime(data, rows):
    """Each operator as it is specified, and not fused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(data, options)
    return [
        session.run(None, {port.name: x for port, x in zip(session.get_inputs(), row, strict=True)}) for row in rows
    ]


def pairs(got, want):
    """Each output of all the runs, from both sides."""
    for ours, theirs in zip(zip(*got, strict=True), zip(*want, strict=True), strict=True):
        ours, theirs = np.stack(ours), np.stack(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.ptp(theirs.astype(float)) > 0, "the reference's output says nothing"
        yield ours.astype(float), theirs.astype(float)


def largest_error(got, want):
    return max(np.abs(ours - theirs).max() for ours, theirs in pairs(got, want))


def relative_error(got, want):
    """Over the part of the signal that varies with the input."""
    return max(np.sqrt(np.mean((a - b) ** 2)) / (b - b.mean(0)).std() for a, b in pairs(got, want))


def compile_whole(model, folder, *flags):
    """Returns model.tflite and the manifest."""
    run = run_on(model, folder, "--emit=tflite", *flags)
    assert run.returncode == 0, run.stderr
    return (folder / "out/model.tflite").read_bytes(), manifest_of(folder)


def reasons_of(manifest):
    return {fallback["op"]: [reason["code"] for reason in fallback["reasons"]] for fallback in manifest["fallbacks"]}


def warnings_of(manifest):
    return [warning["code"] for warning in manifest["warnings"]]
