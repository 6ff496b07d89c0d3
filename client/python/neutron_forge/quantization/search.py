"""Tries ways to quantize a graph on the calibration samples, and keeps what comes closest to the float model."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes
from ..operators import kind_of, module_of
from ..quantizer import NeutronQuantizer
from ..result import printable
from ..running.beside_float import Difference
from ..running.evaluation import Evaluator
from ..samples import Sample
from .calibration import Calibration
from .conversion import rounding_only
from .corrections import Change, Corrections, exchange
from .marks import LAYER, only_moves
from .precision import mark_by_data
from .rewriting import Rewriter

# So many samples compare the ways.
_TRIAL_SAMPLES = 8
# In dB. A smaller gain may be chance.
_LEAST_GAIN = 0.3
# In dB. Above the first, the output's own rounding is most of the error. Only below the second are weights worth the
# time that rounding them with care takes.
_GOOD_ENOUGH = 40
_POOR = 25


@dataclass
class Trial:
    # The rewritten float graph.
    graph: GraphModule
    calibration: Calibration
    quantized: GraphModule
    # Of the worst output, in dB.
    snr: float
    in_float: frozenset[str]
    equalized: bool
    # The corrections that have raised `snr`.
    corrections: list[Callable[[GraphModule], list[Change]]] = field(default_factory=list)


class Search:
    def __init__(
        self,
        graph: GraphModule,
        quantizer: NeutronQuantizer,
        samples: list[Sample],
        checked: Sequence[Any],
        begin: Callable[[str], None],
    ) -> None:
        """`checked` has the inputs of those samples that have the exported shapes. `begin` is told of each stage."""
        self._begin = begin
        self._graph, self._quantizer, self._samples, self._checked = graph, quantizer, samples, checked

    @functools.cached_property
    def _expected(self) -> list[list[torch.Tensor]]:
        evaluator = Evaluator(self._graph)
        return [evaluator(inputs) for inputs in self._checked[:_TRIAL_SAMPLES]]

    def _snr(self, model: GraphModule, count: int = _TRIAL_SAMPLES) -> float:
        evaluator = Evaluator(model)
        differences = [Difference("") for _ in evaluator.outputs]
        for inputs, expected in zip(self._checked, self._expected[:count], strict=False):
            for difference, actual, wanted in zip(differences, evaluator(inputs), expected, strict=True):
                difference.add(actual, wanted)
        return min((difference.snr for difference in differences), default=math.inf)

    @torch.no_grad()
    def _try(self, in_float: frozenset[str], equalizes: bool) -> Trial:
        self._begin(f"calibrating with {len(in_float)} layers in float" if in_float else "calibrating")
        rewriter = Rewriter(self._graph, self._checked, in_float, equalizes)
        graph = rewriter.build()
        mark_by_data(graph, self._checked)
        calibration = Calibration(graph, self._quantizer)
        calibration.add(self._samples)
        quantized = calibration.convert()
        return Trial(graph, calibration, quantized, self._snr(quantized), in_float, rewriter.equalizes)

    @torch.no_grad()
    def _corrected(self, trial: Trial) -> Trial:
        if trial.snr < _GOOD_ENOUGH:
            self._begin("correcting weights and biases")
            corrections = Corrections(trial.graph, self._checked, with_moments=trial.snr < _POOR)
            for correction in (corrections.of_weights, corrections.of_biases):
                exchange(changes := correction(trial.quantized))
                if changes and (snr := self._snr(trial.quantized)) > trial.snr + _LEAST_GAIN:
                    trial.snr, trial.corrections = snr, [*trial.corrections, correction]
                else:
                    exchange(changes)
        return trial

    def best(self) -> Trial:
        trial = self._try(frozenset(), equalizes=True)
        plain = self._try(frozenset(), equalizes=False) if trial.equalized else trial
        return self._corrected(trial if trial.snr > plain.snr + _LEAST_GAIN else plain)

    def _by_harm(self, trial: Trial) -> list[frozenset[str]]:
        """For each rounded tensor, the layers that must be float for it not to be. Those that gain most come first."""
        model = trial.calibration.observed
        groups: dict[frozenset[str], set[Node]] = {}
        for call in model.graph.find_nodes(op="call_module"):
            groups.setdefault(_layers_around(call), set()).add(call)
        groups.pop(frozenset(), None)
        harm: dict[frozenset[str], float] = {}
        for layers, calls in groups.items():
            self._begin(f"weighing the harm of rounding tensor {len(harm) + 1} of {len(groups)}")
            harm[layers] = 10 ** (-self._snr(rounding_only(model, calls), count=2) / 10) / len(layers)
        return sorted(harm, key=harm.__getitem__, reverse=True)

    def reach(self, snr: float, start: Trial) -> Trial:
        """No layer that this leaves in float can be quantized without missing `snr`."""
        static = static_nodes(self._graph.graph)
        everything = frozenset(n.name for n in self._graph.graph.nodes if n.op == "call_function" and n not in static)
        steps = [*self._by_harm(start), everything]

        def attempt(in_float: frozenset[str]) -> Trial:
            trial = self._try(in_float, start.equalized)
            return trial if trial.snr >= snr else self._corrected(trial)

        # The least number of steps that is enough: first by doubling, since few usually are.
        failing, enough = 0, 1
        while (best := attempt(frozenset().union(*steps[:enough]))).snr < snr and enough < len(steps):
            failing, enough = enough, min(2 * enough, len(steps))
        while enough - failing > 1:
            middle = (failing + enough) // 2
            if (trial := attempt(frozenset().union(*steps[:middle]))).snr >= snr:
                best, enough = trial, middle
            else:
                failing = middle
        for name in dict.fromkeys(name for step in steps[:enough][::-1] for name in sorted(step)):
            if best.snr >= snr and (trial := attempt(best.in_float - {name})).snr >= snr:
                best = trial
        return best

    @torch.no_grad()
    def finish(self, trial: Trial, more: Iterable[Sample]) -> GraphModule:
        """With the ranges of all samples."""
        before = trial.calibration.count
        trial.calibration.add(more)
        if trial.calibration.count == before:
            return trial.quantized
        quantized = trial.calibration.convert()
        for correction in trial.corrections:
            exchange(correction(quantized))
        return quantized


def _layers_around(call: Node) -> frozenset[str]:
    """Those that give or read an observed tensor, with what only moves it between them."""
    found, pending = {call}, [call]
    while pending:
        node = pending.pop()
        if node.op == "call_module" or only_moves(node):
            neighbours = {*node.users, *node.all_input_nodes} - found
            found |= neighbours
            pending += neighbours
    return frozenset(node.meta[LAYER] for node in found if LAYER in node.meta and node.op == "call_function")


def describe_float_layers(graph: GraphModule, trial: Trial, wanted: float) -> str:
    kept = [
        node for node in graph.graph.nodes if node.name in trial.in_float and kind_of(node) and not only_moves(node)
    ]
    names = ", ".join(f"{node.name} (in {module_of(node)})" if module_of(node) else node.name for node in kept)
    verdict = "to reach" if trial.snr >= wanted else "short of"
    return printable(f"These layers stay in float, for {trial.snr:.1f} dB, {verdict} min_snr={wanted:g}: {names}")
