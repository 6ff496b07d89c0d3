"""What the stand-in does when it is run, as a program or as the SDK's module.

It writes no microcode: only the header that ExecuTorch's runtime reads. In place of weights it stores the model that it
was given, and in place of kernels the order of the ports, so that a test can run a payload on LiteRT.
"""

import argparse
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

TARGETS = ["imxrt700", "imx95", "mcxn94x"]
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def name_of(model, op):
    code = model.operatorCodes[op.opcodeIndex]
    return code.customCode.decode() if code.customCode else NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def add_block(model, name, data=None):
    model.buffers.append(schema.BufferT())
    model.buffers[-1].data = None if data is None else np.frombuffer(data, np.uint8)
    tensor = schema.TensorT()
    tensor.name, tensor.type, tensor.buffer = name, schema.TensorType.UINT8, len(model.buffers) - 1
    tensor.shape = [0 if data is None else len(data)]
    model.subgraphs[0].tensors.append(tensor)
    return len(model.subgraphs[0].tensors) - 1


def recorded_blocks(path):
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)
    (graph,) = model.subgraphs
    (op,) = (op for op in graph.operators if name_of(model, op) == "NeutronGraph")
    return [bytes(model.buffers[graph.tensors[index].buffer].data) for index in op.inputs[-3:]]


def rewrite(data, model, plan, version, target):
    (graph,) = model.subgraphs
    action, payload_version = plan.get("do"), plan.get("payload_version", 0)
    order = [list(range(len(ports))) for ports in (graph.inputs, graph.outputs)]
    if action == "reorder":
        order = [positions[1:] + positions[:1] for positions in order]
    inputs, outputs = (
        [int(ports[i]) for i in positions]
        for ports, positions in zip((graph.inputs, graph.outputs), order, strict=True)
    )
    words = [0x64434D6E, 0, 0, 0, 0, 0, 72, len(data), 0, 4096, *[0, 0] * payload_version, 0, len(inputs), len(outputs)]
    if "scratch_per_byte" in plan:
        largest = max(np.prod(graph.tensors[op.outputs[0]].shape) for op in graph.operators)
        words[9] = int(plan["scratch_per_byte"] * largest)
    for index, value in plan.get("words", {}).items():
        words[int(index)] = value
    blocks = [struct.pack(f"<{len(words)}I", *words).ljust(72, b"\0"), data, json.dumps(order).encode()]
    if "replay" in plan:
        blocks = recorded_blocks(plan["replay"])

    neutron, code = schema.OperatorT(), schema.OperatorCodeT()
    code.customCode, code.builtinCode, code.deprecatedBuiltinCode = b"NeutronGraph", 32, 32
    neutron.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(code)
    neutron.inputs = inputs + [add_block(model, b"NeutronBlock", block) for block in blocks[: plan.get("blocks", 3)]]
    neutron.outputs = outputs + [add_block(model, b"NeutronScratch") for _ in range(1 + 2 * payload_version)]
    left = [op for op in graph.operators if action == "leave" and plan.get("when") in (None, name_of(model, op))]
    graph.operators = left if len(left) == len(graph.operators) else [neutron, *left]
    graph.inputs, graph.outputs = inputs[::-1], outputs[::-1]
    if action == "rename":
        graph.tensors[inputs[0]].name = b"another"
    if action == "reshape":
        graph.tensors[outputs[0]].shape = [1]
    if action == "requantize":
        graph.tensors[outputs[0]].quantization.zeroPoint = [99]
    model.description = (
        f"Converted with eIQ neutron-converter {plan.get('stamp', version)} for {target} target.".encode()
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def misbehave(action, home):
    """Returns what to give instead of a model, if it returns anything."""
    if action in ("hang", "memory", "litter"):
        # One child stays in the process group, and one leaves it.
        for new_session in (False, True):
            child = subprocess.Popen(["sleep", "120"], start_new_session=new_session)
            with (home / "processes").open("a") as record:
                print(child.pid, file=record)
        Path("left/behind").mkdir(parents=True)
        Path("left").chmod(0o500)
    if action == "reject":
        sys.exit("ERROR: this operator is \x1b[31mnot supported")
    if action == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if action == "silent":
        sys.exit(0)
    if action == "flood":
        for _ in range(100_000):
            print("x" * 9999)
    if action == "fill":
        for number in range(100):
            Path(f"dump{number}").write_bytes(b"x" * 500_000)
    if action == "pipe":
        os.mkfifo("output.tflite")
        sys.exit(0)
    hoard = b"x" * 400_000_000 if action == "memory" else b""
    if action in ("hang", "fill") or hoard:
        time.sleep(120)
    return b"\x1c\0\0\0TFL3" + bytes(range(256)) * 4 if action == "garbage" else None


def reaches(how, where):
    try:
        if how == "connect":
            with socket.socket(socket.AF_UNIX if isinstance(where, str) else socket.AF_INET) as client:
                client.connect(where if isinstance(where, str) else ("127.0.0.1", where))
        else:
            {"read": Path.read_bytes, "list": os.listdir, "write": Path.touch}[how](Path(where))
    except PermissionError:
        return False
    return True


def convert(home, version, data, target, options):
    plan = json.loads((home / "plan.json").read_text())
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    names = [name_of(model, op) for op in model.subgraphs[0].operators]
    facts = {
        "operators": names,
        "target": target,
        "options": options,
        "version": version,
        "environment": dict(os.environ),
        "reached": [name for name, (how, where) in plan.get("attempts", {}).items() if reaches(how, where)],
    }
    with (home / "runs").open("a") as record:
        print(json.dumps(facts | {"folder": os.getcwd(), "mode": os.stat(".").st_mode & 0o777}), file=record)
    with (home / "processes").open("a") as record:
        print(os.getpid(), file=record)
    if target not in TARGETS:
        os.abort()
    deadline = time.monotonic() + 120
    while (home / "hold").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(plan.get("seconds", 0))
    if plan.get("when") not in [None, *names] or len(names) <= plan.get("above", 0):
        plan.pop("do", None)
    if (instead := misbehave(plan.get("do"), home)) is not None:
        return instead
    if plan.get("do") == "leave":
        print(f"WARNING: {plan.get('when')} stays on the CPU")
    if options.get("dumpKernelSelectionCode"):
        Path("_kernel_selection.c").write_text(f"/* {' '.join(names)} */")
    print(
        "Cycle estimation   = 1 (cycles)\nOverall:\n"
        "  Total data    = 16,512 (bytes)\n  Cycle estimation   = 456 (cycles)"
    )
    return rewrite(data, model, plan, version, target)


def run_as_program(home, version):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eIQ neutron-converter version {version}")
    for flag in ("--input", "--output", "--target", "--min-num-ops-per-graph"):
        parser.add_argument(flag)
    for flag in ["--fetch-constants-to-sram", "--use-sequencer"] + ["--force-determinism"] * (version >= "3.1.3"):
        parser.add_argument(flag, action="store_true")
    flags = vars(parser.parse_args())
    source, output, target = flags.pop("input"), flags.pop("output"), flags.pop("target")
    options = {name: value for name, value in flags.items() if value}
    Path(output).write_bytes(convert(home, version, Path(source).read_bytes(), target, options))


def fill_module(namespace, home, version, function):
    """Only the fields that ExecuTorch is seen to set exist."""

    class Options:
        __slots__ = [
            "dumpAfterGenerate",
            "dumpAfterImport",
            "dumpKernelSelectionCode",
            "excludeGraphPasses",
            "fetchConstantsToSRAM",
            "minNumOpsPerGraph",
            "useProfiling",
            "verbose",
            *["useNewFlowNeutronC"] * version.startswith(("3.1.0", "3.1.1")),
            *["dumpMicrocode"] * (version >= "3.2.1"),
        ]

        def __init__(self):
            for field in self.__slots__:
                setattr(self, field, None)

    def convert_model(values, context):
        assert isinstance(values, list)
        options = {field: value for field in Options.__slots__ if (value := getattr(context.compilationOpts, field))}
        return list(convert(home, version, bytes(values), context.targetOpts.name, options))

    namespace[function] = convert_model
    namespace["CompilationContext"] = lambda: SimpleNamespace(compilationOpts=Options())
    namespace["getNeutronTarget"] = lambda name: SimpleNamespace(name=name)
    namespace["getNeutronTargets"] = lambda: [SimpleNamespace(name=name) for name in TARGETS]
