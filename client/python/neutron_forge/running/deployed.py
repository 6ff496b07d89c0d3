"""Runs a compiled model as a board would, with LiteRT in the NPU's place."""

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..errors import BadModel, RequirementNotMet
from ..programs.nodes import is_quantize
from ..programs.stepping import Stepper
from ..proto.report_pb2 import ModelTensor
from .litert import Array, PartitionRunner
from .ports import as_stored
from .whole_model import WholeModelRunner

if TYPE_CHECKING:
    from ..result import Result


class DeployedModel:
    """A whole .tflite runs on LiteRT. Otherwise the CPU's part runs on ExecuTorch's runtime if there is a .pte and
    that is installed, and else in PyTorch.

    `program` is what was compiled. With it, `held` has the 8-bit tensors of the last call by node: the partitions'
    ports, and what LiteRT holds inside them.
    """

    def __init__(self, result: "Result", program: ExportedProgram | None = None) -> None:
        self._report = result.report
        self.inputs: Sequence[ModelTensor] = result.report.inputs
        self.outputs: Sequence[ModelTensor] = result.report.outputs
        self.runs_tflite = bool(result.report.whole_model.tflite)
        partitions = [] if self.runs_tflite else result.partitions
        self._runners = [PartitionRunner(p, result.artifacts[p.litert]) for p in partitions]
        self._types = {node.name: node.meta.get("val") for node in program.graph.nodes} if program else {}
        self._shapes = {name: list(x.shape) for name, x in self._types.items() if isinstance(x, torch.Tensor)}
        named = [port.node for p in result.partitions for port in (*p.inputs, *p.outputs)]
        named += [tensor.node for partition in result.partitions for tensor in partition.tensors]
        named += [tensor.node for tensor in result.report.whole_model.tensors]
        if program and (strange := [name for name in named if name not in self._types]):
            raise BadModel(f"the result is not of this program, which has no node {strange[0]!r}")
        self.held: dict[str, torch.Tensor] = {}
        self.runs_pte = result.report.HasField("program") and importlib.util.find_spec("executorch") is not None
        self._cpu: Any
        if self.runs_tflite:
            self._cpu = WholeModelRunner(result)
            self.inputs, self.outputs = self._cpu.inputs, self._cpu.outputs
        elif result.report.HasField("converted_model"):
            raise RequirementNotMet("only a board runs a converted model. Compile with emit='tflite'", self._report)
        elif self.runs_pte:
            from .pte import PteRunner

            self._cpu = PteRunner(result.pte, self._call_delegate)
        elif program:
            self._cpu = Stepper(program)
        else:
            raise RequirementNotMet("running a model needs a .tflite, or a .pte and ExecuTorch; see emit", self._report)

    def reset(self) -> None:
        self._cpu.reset()

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Takes the flat inputs. With quantized_io, the outputs of a .pte or a .tflite are 8-bit."""
        self.held = {}
        inputs = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]
        if not self.runs_pte and not self.runs_tflite:
            return self._run_in_pytorch(inputs)
        arrays = as_stored(self.inputs, [x.numpy(force=True) for x in inputs if isinstance(x, torch.Tensor)])
        if self.runs_pte:
            outputs: list[torch.Tensor] = self._cpu(list(map(torch.tensor, arrays)))
            return outputs
        outputs = list(map(torch.tensor, self._cpu(arrays)))
        if self._types:
            self._hold(self._cpu.held_tensors(self._shapes))
        return outputs

    def _hold(self, tensors: dict[str, Array]) -> None:
        for name, values in tensors.items():
            self.held[name] = _as_type(torch.from_numpy(values), self._types[name].dtype)

    def _run_partition(self, runner: PartitionRunner, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        outputs = [torch.from_numpy(np.array(x)) for x in runner.run([x.numpy() for x in inputs])]
        if self._types:
            self._hold(runner.held_tensors(self._shapes))
            ports = (*runner.partition.inputs, *runner.partition.outputs)
            self.held |= {port.node: x for port, x in zip(ports, [*inputs, *outputs], strict=True)}
        return outputs

    def _call_delegate(self, index: int, arguments: list[torch.Tensor]) -> None:
        runner = self._runners[index]
        ports = runner.partition.inputs
        inputs = [_as_type(x, getattr(torch, port.data_type)) for port, x in zip(ports, arguments, strict=False)]
        for argument, value in zip(arguments[len(ports) :], self._run_partition(runner, inputs), strict=True):
            argument.copy_(_as_type(value, torch.int8))

    def _run_in_pytorch(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """The graph's order need not be the partitions', so each has a pass of its own that finds its inputs."""
        seen = {}

        def visit(node: Node, value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.dtype in (torch.int8, torch.uint8):
                seen[node.name] = value = held_or_own(self.held, node, value)
            return value

        for runner in self._runners:
            state = {node: value.clone() for node, value in self._cpu.state.items()}
            self._cpu(inputs, visit)
            self._cpu.state = state
            self._run_partition(runner, [seen[port.node] for port in runner.partition.inputs])
        outputs: list[torch.Tensor] = self._cpu(inputs, visit)
        return outputs


def _as_type(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A copy. The NPU holds uint8 as int8 minus 128."""
    return x.clone() if x.dtype == dtype else (x.view(torch.uint8) ^ 128).view(dtype)


def held_or_own(held: dict[str, torch.Tensor], node: Node, own: Any) -> Any:
    """The deployed model's value of a quantize, with the strides on which PyTorch's views rely."""
    return torch.empty_like(own).copy_(held[node.name]) if node.name in held and is_quantize(node) else own
