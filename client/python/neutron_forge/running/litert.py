"""Runs a compiled partition on LiteRT."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from ..proto.report_pb2 import HeldTensor, Partition, Port

Array = NDArray[Any]


def _shift(port: Port) -> int:
    """A model is int8 throughout."""
    return 128 if port.data_type == "uint8" else 0


def open_model(model: bytes) -> Interpreter:
    interpreter = Interpreter(
        model_content=model,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    return interpreter


def held_tensors(
    interpreter: Interpreter, tensors: Sequence[HeldTensor], shapes: Mapping[str, Sequence[int]]
) -> dict[str, Array]:
    """After a run: the stored int8 values of the nodes in `shapes` that the model holds, in the graph's order."""
    held = {}
    for tensor in tensors:
        shape = shapes[tensor.node] or [1]
        order = list(tensor.dim_order or range(len(shape)))
        stored = interpreter.get_tensor(tensor.index).reshape([shape[axis] for axis in order])
        held[tensor.node] = stored.transpose(np.argsort(order)).reshape(shapes[tensor.node])
    return held


class PartitionRunner:
    def __init__(self, partition: Partition, model: bytes) -> None:
        self.partition = partition
        self._interpreter = open_model(model)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Takes and returns the ports as the graph has them."""
        for port, tensor, value in zip(
            self.partition.inputs, self._interpreter.get_input_details(), inputs, strict=True
        ):
            stored = (value.astype(np.int16) - _shift(port)).astype(np.int8)
            self._interpreter.set_tensor(
                tensor["index"], np.ascontiguousarray(np.moveaxis(stored, 1, -1) if port.channels_last else stored)
            )
        self._interpreter.invoke()
        outputs = []
        for port, tensor in zip(self.partition.outputs, self._interpreter.get_output_details(), strict=True):
            stored = self._interpreter.get_tensor(tensor["index"])
            stored = np.moveaxis(stored, -1, 1) if port.channels_last else stored
            outputs.append((stored.astype(np.int16) + _shift(port)).astype(port.data_type).reshape(list(port.shape)))
        return outputs

    def held_tensors(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
        return held_tensors(self._interpreter, self.partition.tensors, shapes)
