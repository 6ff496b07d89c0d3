"""Runs a compiled partition on LiteRT."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from .proto.report_pb2 import Partition, Port

Array = NDArray[Any]


def _shift(port: Port) -> int:
    """A model is int8 throughout."""
    return 128 if port.data_type == "uint8" else 0


class PartitionRunner:
    def __init__(self, partition: Partition, model: bytes) -> None:
        self.partition = partition
        self._interpreter = Interpreter(
            model_content=model,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        self._interpreter.allocate_tensors()
        self._tensors = self._interpreter.get_tensor_details()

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

    def layers(self) -> Iterator[tuple[str, Array, float]]:
        """After a run: the last tensor that each node gave rise to, in steps from zero, with its scale."""
        # A tensor is named "NODE#NUMBER", or for a port "NODE". A constant has no node.
        last = {tensor["name"].partition("#")[0]: tensor for tensor in self._tensors}
        inputs = {port.node for port in self.partition.inputs}
        for node, tensor in last.items():
            if node and node not in inputs:
                scale, zero_point = tensor["quantization"]
                yield node, self._interpreter.get_tensor(tensor["index"]).astype(np.int32) - zero_point, scale


def arranged_like(actual: Array, expected: Array) -> Array | None:
    """A model does not say in which order it holds an inner tensor's axes, so the closest one is taken.

    None if the two are of other sizes, or have the same values in an order that is none of those.
    """
    if actual.size != expected.size:
        return None
    shape = expected.squeeze().shape
    orders = list(itertools.permutations(range(len(shape)))) if len(shape) <= 5 else [tuple(range(len(shape)))]
    alike = [order for order in orders if tuple(shape[axis] for axis in order) == actual.squeeze().shape]
    candidates = (
        actual.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist()).reshape(expected.shape)
        for order in alike or orders
    )
    closest: Array = min(candidates, key=lambda candidate: int(np.abs(candidate - expected).sum()))
    is_shuffled = np.abs(closest - expected).max() > 1 >= np.abs(np.sort(actual, None) - np.sort(expected, None)).max()
    return None if is_shuffled else closest
