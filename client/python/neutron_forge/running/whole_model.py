"""Runs a whole .tflite on LiteRT."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..proto.report_pb2 import ModelTensor
from .litert import Array, held_tensors, open_model
from .ports import as_stored

if TYPE_CHECKING:
    from ..result import Result


class WholeModelRunner:
    """It takes and returns the tensors in the source model's order and layout, and keeps the model's state."""

    def __init__(self, result: "Result") -> None:
        report = result.report
        self._model, self._tensors = result.artifacts[report.whole_model.tflite], report.whole_model.tensors
        self.reset()
        self.inputs = _in_file_order(report.inputs, self._interpreter.get_input_details())
        self.outputs = _in_file_order(report.outputs, self._interpreter.get_output_details())

    def reset(self) -> None:
        self._interpreter = open_model(self._model)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        inputs = as_stored(self.inputs, inputs)
        for edge, port, value in zip(self.inputs, self._interpreter.get_input_details(), inputs, strict=True):
            laid_out = np.moveaxis(value, 1, -1) if edge.channels_last else value
            self._interpreter.set_tensor(port["index"], np.array(laid_out, order="C"))
        self._interpreter.invoke()
        outputs = [self._interpreter.get_tensor(port["index"]) for port in self._interpreter.get_output_details()]
        return [
            np.moveaxis(y, -1, 1) if edge.channels_last else y for edge, y in zip(self.outputs, outputs, strict=True)
        ]

    def held_tensors(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
        return held_tensors(self._interpreter, self._tensors, shapes)


def _in_file_order(edges: Sequence[ModelTensor], ports: Sequence[Mapping[str, object]]) -> list[ModelTensor]:
    """With the source model's shapes. The report has the converted model's order, if there is one."""
    by_name = {edge.name: edge for edge in edges}
    is_reordered = len(by_name) == len(edges) and by_name.keys() == {port["name"] for port in ports}
    ordered = []
    for edge in [by_name[str(port["name"])] for port in ports] if is_reordered else edges:
        ordered.append(copy := ModelTensor())
        copy.CopyFrom(edge)
        if edge.channels_last:
            copy.shape.insert(1, copy.shape.pop())
    return ordered
