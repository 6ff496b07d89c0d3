"""What a model's author calls it and its outputs, and where in their source a node comes from."""

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node


def _keys(spec: Any) -> list[str]:
    """The keys of a dict, or the fields of a named tuple or a dataclass. Empty for anything else."""
    keys = getattr(spec.context, "_fields", spec.context)
    if not isinstance(keys, list | tuple) or spec.type is defaultdict:
        return []
    # A dataclass has a second list, of the fields that are None.
    return [str(key) for key in (keys[0] if keys and isinstance(keys[0], list) else keys)]


def _labels(spec: Any, path: str) -> Iterator[str]:
    if spec.is_leaf():
        yield path or "output"
    children, keys = spec.children(), _keys(spec)
    for index, child in enumerate(children):
        key = keys[index] if len(keys) == len(children) else f"{'' if path else 'output_'}{index}"
        yield from _labels(child, f"{path}.{key}" if path else key)


def output_labels(program: ExportedProgram) -> list[str]:
    """One for each tensor that the model returns, or none if the program does not say.

    A lone tensor is "output". Others are "output_1" in a tuple, "boxes" in a dict, and "aux.0" further in.
    """
    calls = program.module_call_graph
    labels = list(_labels(calls[0].signature.out_spec, "")) if calls and calls[0].signature else []
    results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    returned = [value for spec, value in results if spec.kind == OutputKind.USER_OUTPUT]
    if len(labels) != len(returned):
        return []
    return [label for label, value in zip(labels, returned, strict=True) if isinstance(value, Node)]


def class_name(program: ExportedProgram) -> str:
    """Of the model that was exported. Empty if no node says."""
    stacks = (node.meta["nn_module_stack"] for node in program.graph.nodes if node.meta.get("nn_module_stack"))
    outermost = next(iter(next(stacks, {}).values()), ("", ""))
    return str(outermost[1]).rpartition(".")[2]


@functools.lru_cache(maxsize=4096)
def _own_frame(trace: str) -> tuple[str, int]:
    frames = re.findall(r'File "(.*?)", line (\d+)', trace)
    own = [(file, int(line)) for file, line in frames if "/torch/" not in file and not file.startswith("<")]
    return own[-1] if own else ("", 0)


def source_line(node: Node) -> tuple[str, int]:
    """The innermost frame that is the user's. A line of PyTorch's own would tell them nothing."""
    return _own_frame(node.meta.get("stack_trace") or "")


def point_at_caller(program: ExportedProgram) -> ExportedProgram:
    """A bare nn.Sequential runs no line of the user's, so its layers get the line that called our caller."""
    caller = inspect.stack(context=0)[2]
    frame = f'File "{caller.filename}", line {caller.lineno}, in {caller.function}\n'
    for node in program.graph.nodes:
        if node.op == "call_function" and node.meta.get("stack_trace") and not source_line(node)[0]:
            node.meta["stack_trace"] = frame + node.meta["stack_trace"]
    return program
