"""Has the daemon quantize a float export."""

import fnmatch
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from .client import Client, using
from .errors import BadModel, RequirementNotMet
from .options import Options, in_python_terms
from .programs.dataflow import is_in_place
from .programs.naming import class_name
from .programs.nodes import KEEP_FLOAT, STATES, base_name, is_getitem, module_of, name_of, set_note
from .programs.reading import read_program
from .programs.stepping import Stepper
from .programs.writing import DATA_TYPES, GraphWriter, cut_ends
from .proto.options_pb2 import CompileOptions
from .proto.quantized_pb2 import QuantizedModel, RoundingPlan
from .result import printable
from .samples import InputForm, Sample, as_file, fed_back, streams_of, tensors_of

Pattern = str | type[nn.Module]

# Beyond this, a model without state is calibrated on a part of its samples.
_MAX_SAMPLE_BYTES = 512 << 20


@dataclass(frozen=True)
class Settings:
    keep_float: Sequence[Pattern] = ()
    states: Mapping[int | str, int] | None = None
    min_snr: float | None = None
    per_channel: bool = True
    target: str = ""
    server: Client | str | None = None


def plan_rounding(graph: GraphWriter, server: Client | str | None) -> RoundingPlan:
    with using(server) as client:
        result = client.compile_upload(graph.write(), {"convert": False}, more=CompileOptions(plan_rounding=True))
    return RoundingPlan.FromString(result.artifacts["rounding.pb"])


def _mark_float_nodes(program: ExportedProgram, model: nn.Module, patterns: Sequence[Pattern]) -> None:
    """A pattern is a module's path, which may have wildcards; a module's class; or an operator's or a node's name."""
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    for pattern in [patterns] if isinstance(patterns, str | type) else patterns:
        paths = {
            path
            for path, module in model.named_modules(remove_duplicate=False)
            if (isinstance(module, pattern) if isinstance(pattern, type) else fnmatch.fnmatchcase(path, pattern))
        }
        op = isinstance(pattern, str) and base_name(pattern.replace("::", ".").removeprefix("aten.").split(".")[0])
        matched = [
            node
            for node in calls
            if (op and op in (name_of(node), node.name))
            or any(path in paths for path, _ in node.meta.get("nn_module_stack", {}).values())
        ]
        if not matched:
            raise ValueError(f"keep_float has {pattern!r}, which is no module and no operator that the model runs")
        for node in matched:
            set_note(node, KEEP_FLOAT, True)


def _state_positions(stepper: Stepper, states: Mapping[int | str, int]) -> dict[int, int]:
    """Among the tensors that the model takes and returns."""
    names, outputs = [node.name for node in stepper.inputs], stepper.outputs
    tensors = [node for node in stepper.inputs if isinstance(node.meta.get("val"), torch.Tensor)]
    pairs = {}
    for key, position in states.items():
        index = names.index(key) if key in names else key
        if not isinstance(index, int) or not -len(names) <= index < len(names) or stepper.inputs[index] not in tensors:
            raise ValueError(f"states has {key!r}, and the inputs are {', '.join(node.name for node in tensors)}")
        if not -len(outputs) <= position < len(outputs):
            raise ValueError(f"states has output {position}, and the model has {len(outputs)}")
        pairs[tensors.index(stepper.inputs[index])] = position % len(outputs)
    return pairs


def _without_nans(samples: Iterable[Sample], names: Sequence[str]) -> Iterator[tuple[Sample, float]]:
    """Each with its greatest value."""
    for sample in samples:
        greatest = -math.inf
        for name, x in zip(names, sample.inputs, strict=True):
            own = float(x.max()) if isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel() else -math.inf
            # A mask may hold -inf.
            if not own < math.inf:
                what = "a NaN" if math.isnan(own) else "an infinity"
                raise ValueError(f"calibration sample {sample.item.index} has {what} in the input {name}")
            greatest = max(greatest, own)
        yield sample, greatest


def _thinned(samples: Iterable[tuple[Sample, float]]) -> list[Sample]:
    """Evenly spread ones that fit in memory, and the loudest."""
    kept: list[Sample] = []
    stride, loudest = 1, None
    for number, pair in enumerate(samples):
        loudest = max(loudest or pair, pair, key=lambda pair: pair[1])
        if number % stride == 0:
            kept.append(pair[0])
        if len(kept) > 2 and len(kept) * sum(x.nbytes for x in tensors_of(pair[0])) > _MAX_SAMPLE_BYTES:
            kept, stride = kept[::2], 2 * stride
    return [*kept, loudest[0]] if loudest and all(sample is not loudest[0] for sample in kept) else kept


def nodes_to_cut(program: ExportedProgram | GraphModule, names: Collection[str] = ()) -> set[str]:
    """These calls, those with tensors of a type that the compiler lacks, and what is picked from their results."""
    cut = set(names)
    for node in program.graph.nodes:
        values = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
        is_foreign = any(isinstance(x, torch.Tensor) and x.dtype not in DATA_TYPES for x in values)
        if node.op == "call_function" and (is_foreign or (is_getitem(node) and node.args[0].name in cut)):
            cut.add(node.name)
    return cut


class Calibration:
    """Of one export, whose weights may be replaced."""

    def __init__(self, model: nn.Module, program: ExportedProgram, settings: Settings) -> None:
        _mark_float_nodes(program, model, settings.keep_float)
        self.program, self.form, self._settings = program, InputForm(program), settings
        self.stepper = Stepper(program)
        self._states = _state_positions(self.stepper, settings.states or {})
        # The calls that the daemon cannot run. PyTorch computes what they give for the samples.
        self._cut = nodes_to_cut(program)

    def __call__(
        self, samples: Iterable[Sample], constants: Mapping[str, torch.Tensor] | None = None
    ) -> tuple[ExportedProgram, list[str]]:
        """The quantized program, and what to warn of."""
        checked = _without_nans(samples, self.form.names)
        has_state = self._states or self.stepper.state
        streams = list(streams_of(sample for sample, _ in checked)) if has_state else [_thinned(checked)]
        try:
            return self._quantize(streams, constants)
        except (BadModel, RequirementNotMet):
            plan = plan_rounding(GraphWriter(self.program, constants, cut=self._cut), self._settings.server)
            lacking = {node.name: node for node in self.program.graph.nodes if node.name in plan.without_kernel}
            if not lacking or any(map(is_in_place, lacking.values())):
                raise
        self._cut = nodes_to_cut(self.program, self._cut | lacking.keys())
        return self._quantize(streams, constants)

    def _with_cut_results(self, stream: list[Sample], constants: Mapping[str, torch.Tensor] | None) -> list[Sample]:
        results, _ = cut_ends(self.program, self._cut)
        stepper, extended = Stepper(self.program, constants), []
        outputs: list[torch.Tensor] = []
        for sample in stream:
            inputs = fed_back(sample.inputs, outputs, self._states)
            outputs, values = stepper.record(inputs, results)
            extended.append(Sample(sample.item, sample.part, [*inputs, *values.values()]))
        return extended

    def _quantize(
        self, streams: list[list[Sample]], constants: Mapping[str, torch.Tensor] | None
    ) -> tuple[ExportedProgram, list[str]]:
        settings = self._settings
        if self._cut:
            streams = [self._with_cut_results(stream, constants) for stream in streams]
        options = Options(
            target=settings.target,
            calibration=as_file(streams, "calibration_inputs"),
            states=dict(self._states.items()),
            min_snr=settings.min_snr,
            convert=False,
            # Trained weights are never sent twice.
            cache="skip" if constants else "use",
        )
        more = CompileOptions(quantize_only=True, per_tensor_weights=not settings.per_channel)
        upload = GraphWriter(self.program, constants, cut=self._cut).write()
        with using(settings.server) as client:
            result = client.compile_upload(upload, options, class_name(self.program), more)
        program = read_program(QuantizedModel.FromString(result.artifacts["quantized.pb"]), self.program, self._cut)
        for node in [node for node in program.graph.nodes if node.op == "call_function"][: bool(self._states)]:
            set_note(node, STATES, list(map(list, self._states.items())))
        modules = {node.name: module_of(node) for node in self.program.graph.nodes}
        places = [
            w.node and f"{w.node}{f' (in {modules[w.node]})' if modules.get(w.node) else ''}: " for w in result.warnings
        ]
        return program, [
            printable(at + in_python_terms(w.message)) for at, w in zip(places, result.warnings, strict=True)
        ]
