"""State that the model takes as an input and returns as an output."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

from torch.fx import GraphModule

from ..operators import is_real
from ..running.evaluation import Evaluator
from ..samples import Sample
from .marks import TIED_TO


def tie_states(graph: GraphModule, states: Mapping[int | str, int]) -> dict[int, int]:
    """Marks the pairs for the quantizer, and returns them as positions among the flat inputs and outputs."""
    evaluator = Evaluator(graph)
    names = [node.name for node in evaluator.inputs]
    pairs = {}
    for key, position in states.items():
        index = names.index(key) if key in names else key
        if not isinstance(index, int) or not -len(names) <= index < len(names):
            raise ValueError(f"states has {key!r}, and the inputs are {', '.join(names)}")
        if not -len(evaluator.outputs) <= position < len(evaluator.outputs):
            raise ValueError(f"states has output {position}, and the model has {len(evaluator.outputs)}")
        given, returned = evaluator.inputs[index], evaluator.outputs[position]
        if not (is_real(given) and is_real(returned)) or given.meta["val"].shape != returned.meta["val"].shape:
            raise ValueError(f"the input {given.name} and output {position} are not float32 tensors of one shape")
        given.meta[TIED_TO] = returned.name
        pairs[index] = position
    return pairs


def fed_back(graph: GraphModule, samples: Iterable[Sample], pairs: Mapping[int, int]) -> Iterator[Sample]:
    """A state of zeros is replaced by what the sample before returned, so that the ranges are those of real use."""
    evaluator, outputs = Evaluator(graph), None
    for sample in samples:
        if pairs and sample.fits:
            inputs = list(sample.inputs)
            for index, position in pairs.items():
                if outputs and not inputs[index].any():
                    inputs[index] = inputs[index].clone().copy_(outputs[position])
            sample, outputs = dataclasses.replace(sample, inputs=inputs), evaluator(inputs)
        yield sample
